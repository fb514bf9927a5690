"""Cells as dates and times."""

import re

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.io.cells import as_text, is_gap
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_DAY_AND_MONTH = r"(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(?:\d{4}|\d\d)\b"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = (
    rf"(?:[a-z]{{3,9}},? )?(?:(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?|(?:19|20)\d\d-(?:0\d|1[0-2])|{_DAY_AND_MONTH}"
    rf"|(?:{_DAY}[-/ ]?)?{_MONTH}[-/ ]?(?:{_DAY},? )?(?:\d{{4}}|\d\d))(?:,?[ t]\d\d?:\d\d.*)?"
)
_DATE_NAME = re.compile(r"(?i:(?<!up)(?<!candi)date|datum|fecha|when|(?:^|[ _])day$|[ _](?:at|on)$)")
_TIME_NAME = re.compile(r"(?i:time|stamp)")
_SERIALS, _RECENT_SERIALS = (25_569, 55_000), (40_179, 49_310)  # 1970 to 2050, 2010 to 2035
_UNIX_SECONDS, _TWO_YEARS, _FEWEST_DAYS = (9e8, 2.2e9), 731, 10


def is_named_like_a_time(cells: pd.Series) -> bool:
    return bool(_DATE_NAME.search(str(cells.name)) or _TIME_NAME.search(str(cells.name)))


def _typed(cells: pd.Series) -> pd.Series:
    """With separators in 03012024, where the column's name says that it is a date."""
    text, joined = as_text(cells).mask(is_gap(cells)), r"^([0-3]?\d)([0-3]\d)((?:19|20)\d\d)$"
    if _DATE_NAME.search(str(cells.name)) and text.dropna().str.fullmatch(joined).all():
        return text.str.replace(joined, r"\1/\2/\3", regex=True)
    return text


def holds_dates(cells: pd.Series) -> bool:
    """Also as 20240303, or as the number that Excel or Unix keeps for one."""
    if (text := _typed(cells).dropna()).empty:
        return False
    if text.head(50).str.fullmatch(r"(?:19|20)\d{6}(?:T?[0-2]\d(?:[0-5]\d){1,2})?").all():
        return bool(pd.to_datetime(text.str[:8], format="%Y%m%d", errors="coerce").notna().mean() > 0.98)
    values = parse_numbers(text.head(200)).values
    if np.isnan(values).any():
        is_code = text.nunique() < _FEWEST_DAYS and text.str.fullmatch(r"\d\d?[-.]\d\d?[-.]\d\d").all()
        is_dates = text.head(200).str.fullmatch(_DATE, case=False).mean() > 0.9
        return bool(is_dates and (is_named_like_a_time(cells) or not is_code))

    def within(bounds: tuple[float, float], scale: float = 1) -> bool:
        return bool(bounds[0] * scale <= values.min() and values.max() <= bounds[1] * scale)

    if is_named_like_a_time(cells) and (within(_UNIX_SECONDS) or within(_UNIX_SECONDS, 1000)):
        return True
    if _DATE_NAME.search(str(cells.name)):
        return within(_SERIALS)
    # Otherwise they have to be unlike a salary: within 2% of each other, or in order.
    is_orderly = np.ptp(values) < _TWO_YEARS or (np.diff(values) >= 0).all()
    return bool(
        within(_RECENT_SERIALS) and is_orderly and (is_named_like_a_time(cells) or not (values % 1).any())
    )


def read_times(sheet: Sheet, name: str, decimal: str) -> Array:
    """As numbers that keep their order. A gap comes before all."""
    text = _typed(cells := sheet.column(name))
    numbers = parse_numbers(text if text.str.contains("/").any() else cells, sheet.decimal or decimal)
    if not numbers.is_other.any():
        return np.nan_to_num(numbers.values, nan=-np.inf)
    times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    cure = "Write times as 2024-01-31 or 2024-01-31 14:30, or list the column in data.ignore_columns."
    readings = [times]
    if not (rest := text[times.isna()].dropna()).empty:
        parts = rest.str.extract(_DAY_AND_MONTH).dropna()
        day_first = (parts[0].astype(int) > 12).any() or (parts[1] == ".").any()
        month_first = (parts[2].astype(int) > 12).any()
        readings = [
            times.fillna(pd.to_datetime(rest, format="mixed", dayfirst=order, utc=True, errors="coerce"))
            for order in ([bool(day_first)] if day_first != month_first or parts.empty else [True, False])
        ]
    sheet.refuse(cells, readings[0].isna() & text.notna(), f"is not a time like the others. {cure}")
    first, last = (each.rank(method="dense").fillna(0) for each in (readings[0], readings[-1]))
    sheet.refuse(cells, first != last, f"may have the day or the month first. {cure}")
    return (readings[0] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(na_value=-np.inf)
