"""A sheet's cells as numbers and as times."""

import warnings

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.io.sheets import Sheet, as_text

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--")

NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"


def parse_numbers(cells: pd.Series, decimal: str) -> tuple[Array, Array]:
    """The values, with NaN for gaps, and which cells are neither."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
    text = as_text(cells).str.lower()
    if decimal == ",":  # a point that may group thousands must not pass for a decimal one
        text = text.mask(text.str.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}"), "x").str.replace(",", ".")
    is_number = text.str.fullmatch(NUMBER).to_numpy(bool)
    values = np.full(len(text), np.nan)
    values[is_number] = text[is_number].astype("float64")
    return values, ~is_number & ~text.isin(GAPS).to_numpy(bool)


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
