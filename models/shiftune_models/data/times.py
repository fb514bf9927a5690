"""A column of dates or times."""

import warnings

import numpy as np
import pandas as pd

from shiftune_models.data.columns import parse_numbers
from shiftune_models.data.pixels import Array
from shiftune_models.data.sheets import Sheet


def read_times(sheet: Sheet, name: str, decimal: str) -> Array:
    """As numbers that keep their order."""
    text = sheet.filled(name, "is no time. Fill it in.")
    values, _ = parse_numbers(text, decimal)
    if np.isfinite(values).all():
        return values
    readings = [pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")]
    if readings[0].isna().any():
        with warnings.catch_warnings(action="ignore"):
            readings += [pd.to_datetime(text, dayfirst=x, utc=True, errors="coerce") for x in (True, False)]
    first, *others = sorted(readings, key=lambda times: times.isna().sum())
    cure = "Write times as 2024-01-31 or 2024-01-31 14:30."
    sheet.refuse(text, first.isna(), f"is not a time like the others. {cure}")
    for other in (times for times in others if times.notna().all()):
        sheet.refuse(text, first != other, f"may have the day or the month first. {cure}")
    return (first - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
