"""Cells as dates and times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed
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
_SERIALS = (25_569, 55_000)  # Excel's numbers of the days from 1970 to 2050
_RECENT_SERIALS = (40_179, 49_310)  # from 2010 to 2035
_UNIX_SECONDS = (9e8, 2.2e9)
_FEWEST_DAYS = 10
_GLANCE = 200
_JOINED = r"^([0-3]?\d)([0-3]\d)((?:19|20)\d\d)$"
_COMPACT = r"^((?:19|20)\d{6})[T_ -]?((?:\d\d){0,3})\.?(\d*)Z?$"
_CLOCK = (
    r"(?i)^(?:(?P<days>\d+) days?,? )?(?P<first>\d+)[:h](?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?:[.,:](?P<fraction>\d+))? ?(?:(?P<half>[ap])\.?m\.?|z)?$"
)
_CURE = "Write times as 2024-01-31 or 2024-01-31 14:30, or list the column in data.ignore_columns."
_NO_TIME = f"is not a time like the others. {_CURE}"

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_UNIT_WORDS = {
    "ns": r"ns|nsecs?|nano(s|secs?|seconds?)?",
    "us": r"[uμ]s|usecs?|micro(s|secs?|seconds?)?",
    "ms": r"ms|msecs?|milli(s|secs?|seconds?)?",
    "s": r"s|secs?|seconds?",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
    "d": r"d|days?",
}


@dataclass(frozen=True)
class Times:
    values: Array  # NaN for a gap
    unit: str | None = None  # one of `SECONDS`, if the cells or the column's name show it


def words_of(name: str) -> list[str]:
    """Return the words of a column's name, such as `time` and `ms` for timeMs or Time (ms)."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def unit_named(name: str) -> str | None:
    pairs = product(reversed(words_of(name)), _UNIT_WORDS)
    return next((unit for word, unit in pairs if re.fullmatch(_UNIT_WORDS[unit], word)), None)


def is_named_like_a_time(cells: pd.Series) -> bool:
    return bool(_DATE_NAME.search(str(cells.name)) or _TIME_NAME.search(str(cells.name)))


def _typed(cells: pd.Series) -> pd.Series:
    """Return the cells' text, with NA for a gap. Only a column's name shows 03012024 to be a date."""
    text = as_text(cells).mask(is_gap(cells))
    if _DATE_NAME.search(str(cells.name)) and text.dropna().str.fullmatch(_JOINED).all():
        return text.str.replace(_JOINED, r"\1/\2/\3", regex=True)
    return text


def _lie_within(values: Array, bounds: tuple[float, float]) -> bool:
    return bool(len(values) and bounds[0] <= values.min() and values.max() <= bounds[1])


def holds_dates(cells: pd.Series) -> bool:
    """Return whether they are dates, also as 20240303 or as the number that Excel or Unix keeps for one."""
    text = _typed(cells).dropna()
    if text.empty:
        return False
    if text.head(50).str.fullmatch(r"(?:19|20)\d{6}(?:T?[0-2]\d(?:[0-5]\d){1,2})?").all():
        return bool(pd.to_datetime(text.str[:8], format="%Y%m%d", errors="coerce").notna().mean() > 0.98)
    values = parse_numbers(text.head(_GLANCE)).values
    is_named = is_named_like_a_time(cells)
    if np.isnan(values).any():
        is_code = text.nunique() < _FEWEST_DAYS and text.str.fullmatch(r"\d\d?[-.]\d\d?[-.]\d\d").all()
        is_dates = text.head(_GLANCE).str.fullmatch(_DATE, case=False).mean() > 0.9
        return bool(is_dates and (is_named or not is_code))
    if is_named and unix_unit(values) in ("s", "ms"):
        return True
    if _DATE_NAME.search(str(cells.name)):
        return _lie_within(values, _SERIALS)
    # Otherwise they have to be unlike a salary: within two years of each other, or in order.
    is_orderly = np.ptp(values) <= 730 or (np.diff(values) >= 0).all()
    return bool(_lie_within(values, _RECENT_SERIALS) and is_orderly and (is_named or not (values % 1).any()))


def holds_clock_times(cells: pd.Series) -> bool:
    """Return whether they are times of day or durations, such as 14:30:05, without a date."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = _typed(cells.head(_GLANCE)).dropna()
    return bool(len(text) and _with_colons(text).str.fullmatch(_CLOCK).mean() > 0.9)


def _with_colons(text: pd.Series) -> pd.Series:
    """Write 18.05.20 as a time of day. Only the column's name tells that from a date."""
    if _TIME_NAME.search(str(text.name)) and not _DATE_NAME.search(str(text.name)):
        return text.str.replace(r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3", regex=True)
    return text


def read_times(sheet: Sheet, names: str | Sequence[str], decimal: str) -> Array:
    """Return numbers that keep the times' order. A gap comes before all."""
    return np.nan_to_num(read_clock(sheet, names, decimal).values, nan=-np.inf)


def read_clock(sheet: Sheet, names: str | Sequence[str], decimal: str) -> Times:
    """Return the time of each row. Several columns add up, as a date and a time of day do."""
    columns = [sheet.column(name) for name in ([names] if isinstance(names, str) else names)]
    if len(columns) == 1:
        times = _read_column(sheet, columns[0], decimal)
        return Times(_past_midnight(times.values), "s") if holds_clock_times(columns[0]) else times
    parts = {" ".join(words_of(str(cells.name))): cells for cells in columns}
    seconds = np.zeros(len(sheet.cells))
    if {"year", "month"} <= parts.keys():
        calendar = {x: parse_numbers(parts.pop(x)).values for x in ("year", "month", "day") if x in parts}
        seconds += _since_1970(pd.to_datetime(pd.DataFrame({"day": 1} | calendar), errors="coerce", utc=True))
    for cells in parts.values():
        times = _read_column(sheet, cells, decimal)
        if times.unit is None and cells is columns[0]:
            raise InputError(
                f"{sheet.path}: the columns {listed([str(x.name) for x in columns])} do not make one time. "
                "As data.time_column, name one column, or a date and then a time of day."
            )
        own = times.values * SECONDS[times.unit] if times.unit else _time_of_day(times.values)
        # A spreadsheet may have put a date of its own before a time of day.
        is_dated = cells is not columns[0] and holds_dates(cells.head(_GLANCE))
        seconds += own % SECONDS["d"] if is_dated else own
    return Times(seconds, "s")


def _read_column(sheet: Sheet, cells: pd.Series, decimal: str) -> Times:
    if cells.dtype.kind == "M":
        return Times(_since_1970(pd.to_datetime(cells, utc=True)), "s")
    if cells.dtype.kind == "m":
        return Times(cells.dt.total_seconds().to_numpy(float), "s")
    if holds_clock_times(cells):
        return Times(_read_clock_times(sheet, cells), "s")
    if _typed(cells.head(_GLANCE)).dropna().str.fullmatch(_COMPACT).all():
        iso = _typed(cells).str.replace(_COMPACT, r"\1T\2.\3", regex=True).str.rstrip("T.")
        seconds = _since_1970(pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce"))
        if np.array_equal(np.isnan(seconds), is_gap(cells)):
            return Times(seconds, "s")
    text = _typed(cells) if _typed(cells.head(_GLANCE)).str.contains("/").any() else cells
    # Text is slow to read as numbers, and a glance shows that it is not.
    if not parse_numbers(text.head(_GLANCE)).is_other.any():
        numbers = parse_numbers(text, sheet.decimal or decimal)
        sheet.refuse(cells, numbers.is_other | np.isinf(numbers.values), _NO_TIME)
        return _with_unit(numbers.values, numbers.unit, str(cells.name))
    return Times(_read_dates(sheet, cells), "s")


def _with_unit(values: Array, typed: str, name: str) -> Times:
    known = values[~np.isnan(values)]
    if _lie_within(known, (190_001, 210_012)) and re.search("(?i)date|month|period", name):
        months = pd.to_datetime(as_text(pd.Series(values)), format="%Y%m", errors="coerce", utc=True)
        if months.count() == len(known):
            return Times(_since_1970(months), "s")
    serial = "d" if _DATE_NAME.search(name) and _lie_within(known, _SERIALS) else None
    return Times(values, unit_named(typed) or unit_named(name) or unix_unit(known) or serial)


def unix_unit(values: Array) -> str | None:
    """Return the unit in which these numbers would be recent times since 1970, if there is one."""
    return next((x for x in ("s", "ms", "us", "ns") if _lie_within(values * SECONDS[x], _UNIX_SECONDS)), None)


def _since_1970(moments: pd.Series) -> Array:
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float, na_value=np.nan)


def _read_clock_times(sheet: Sheet, cells: pd.Series) -> Array:
    text = _with_colons(_typed(cells))
    parts = text.str.extract(_CLOCK)
    sheet.refuse(cells, parts["first"].isna() & text.notna(), _NO_TIME)
    parts["fraction"] = "0." + parts["fraction"]
    days, first, second, third, fraction = (
        parts[name].astype(float).to_numpy() for name in ("days", "first", "second", "third", "fraction")
    )
    half = parts["half"].fillna("").str.lower().to_numpy(str)
    first = np.where(half == "", first, first % 12 + 12 * (half == "p"))
    if np.isnan(third).all() and not np.isnan(fraction).all():  # 14:30.5 has minutes and seconds
        return 60 * first + second + np.nan_to_num(fraction)
    rest = np.nan_to_num(days) * SECONDS["d"] + np.nan_to_num(third) + np.nan_to_num(fraction)
    return 3600 * first + 60 * second + rest


def from_clock_digits(times: Times) -> Times:
    """Read bare numbers that skip from 59 to 100, as no count does, as times of day."""
    if times.unit is None and _are_clock_digits(times.values) and len(np.unique(times.values)) > 61:
        return Times(_past_midnight(_time_of_day(times.values)), "s")
    return times


def _are_clock_digits(values: Array) -> bool:
    """Return whether all could be times of day without their colons, such as 1430 or 143000."""
    is_wrong = (values < 0) | (values % 1 > 0) | (values % 100 >= 60) | (values // 100 % 100 >= 60)
    return not (is_wrong | (values > 240_000)).any()


def _time_of_day(values: Array) -> Array:
    """Return the seconds since midnight that bare numbers beside a date stand for."""
    latest = np.nan_to_num(values).max()
    if latest <= 24:
        return values * SECONDS["d" if latest < 1 else "h"]
    if not _are_clock_digits(values):
        return values
    digits = values * (100 if latest <= 2400 else 1)
    return digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100


def _past_midnight(seconds: Array) -> Array:
    """Count on into the next day, where a clock without dates starts again."""
    day = SECONDS["d"]
    known = seconds[~np.isnan(seconds)]
    if len(known) < 2 or known.max() >= day:
        return seconds
    unwrapped = seconds.copy()
    unwrapped[~np.isnan(seconds)] = np.unwrap(known, period=day)
    signs = np.sign(np.diff(unwrapped[~np.isnan(seconds)]))
    if abs(signs.sum()) >= 0.5 * np.count_nonzero(signs):
        return unwrapped
    # The rows are in no order, so they began after the longest pause of the day.
    moments = np.unique(known)
    return seconds + day * (seconds < moments[np.diff(moments, prepend=moments[-1] - day).argmax()])


def _read_dates(sheet: Sheet, cells: pd.Series) -> Array:
    text = _typed(cells)
    times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    readings = [times]
    rest = text[times.isna()].dropna()
    if not rest.empty:
        parts = rest.drop_duplicates().str.extract(_DAY_AND_MONTH).dropna()
        day_first = (parts[0].astype(int) > 12).any() or (parts[1] == ".").any()
        month_first = (parts[2].astype(int) > 12).any()
        readings = [
            times.fillna(pd.to_datetime(rest, format="mixed", dayfirst=order, utc=True, errors="coerce"))
            for order in ([bool(day_first)] if day_first != month_first or parts.empty else [True, False])
        ]
    sheet.refuse(cells, readings[0].isna() & text.notna(), _NO_TIME)
    # Read the wrong way round, days that follow each other lie in bunches.
    best = max(map(_regularity, readings))
    readings = [each for each in readings if _regularity(each) == best]
    first, last = (each.rank(method="dense").fillna(0) for each in (readings[0], readings[-1]))
    sheet.refuse(cells, first != last, f"may have the day or the month first. {_CURE}")
    return _since_1970(readings[0])


def _regularity(moments: pd.Series) -> int:
    """Return 2 for days that follow each other, 1 for many that are evenly spaced, and else 0."""
    steps = np.diff(np.unique(_since_1970(moments.dropna()) // SECONDS["d"]))
    if len(steps) and (steps == 1).all():
        return 2
    return int(len(steps) >= _FEWEST_DAYS and steps.max() <= 1.75 * np.median(steps))
