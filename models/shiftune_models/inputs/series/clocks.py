"""Which of a long table's columns tell the time. A name makes a column likelier, and its values decide."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.inputs.tables.contents import has_fractions
from shiftune_models.io.cells import as_text
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.times import (
    SECONDS,
    holds_clock_times,
    holds_dates,
    read_clock,
    unit_named,
    unix_unit,
    words_of,
)

_TIME_WORD = (
    r"(date|time|stamp|elapsed|clock|epoch)+s?|zeit(stempel)?|temps|tiempo|datum|uhrzeit|fecha|hora|ts"
)
_QUALIFIER = r"unix|utc|gmt|local|rel(ative)?|abs(olute)?|in|t|sample|sensor|system|event"
_COUNTER = r"(sample|frame|tick|step|timestep|cycle|seq(uence)?|counter)s?( (no|nr|num|number|index|idx))?"
_ROW_NUMBER = r"(.* )?id|index|idx|row( (no|number))?|no|nr|unnamed|"
_RUN = (
    r"(run|rec(ording)?|session|trial|experiment|exp|test|take|rep(etition)?|episode|segment|series|sequence"
    r"|seq|group|batch|subject|subj|participant|patient|person|user|unit|machine|engine|device|sensor"
    r"|station|vehicle|trip|flight|file) ?(id|no|nr|num|number|name|index|idx)?|(.+ )?id"
)
_QUANTITY = (
    r"\b(temp(erature)?|heat|press(ure)?|volt(s|age)?|current|level|wear|dist(ance)?|odo(meter)?|mileage"
    r"|charge|energy|power|pos(ition)?|angle|speed|rpm|gear|load|force|strain|weight|mass|height|altitude"
    r"|volume|dose|flow|humidity|wind|total|ramp|drift|trend|setpoint|remaining|left|until|to|rul|life)\b"
)
_GLANCE = 500  # rows
_FEWEST_STEPS = 5
_COMPARED_COLUMNS = 8


class Naming(IntEnum):
    """How much a column's name and form suggest the time."""

    QUANTITY = 0
    ROW_NUMBER = 1
    NONE = 2
    MENTION = 3  # as in response_time
    COUNTER = 4
    TIME = 5


def is_named_like_a_run(name: str) -> bool:
    return not re.search(r"\d", name) and bool(re.fullmatch(_RUN, " ".join(words_of(name))))


def naming_of(cells: pd.Series) -> Naming:
    name = str(cells.name)
    words = words_of(name)
    phrase = " ".join(words)
    timely = [x for x in words if re.fullmatch(_TIME_WORD, x) or (len(x) > 1 and unit_named(x))]
    others = [x for x in words if x not in timely and not unit_named(x) and not re.fullmatch(_QUALIFIER, x)]
    is_stamp = (timely and phrase != "min") or (re.fullmatch(r"t([ _(\[]+\w+[)\]]?)?", name) and "t" in words)
    if (is_stamp and not others and not re.search(r"\d", name)) or _holds_moments(cells):
        return Naming.TIME
    if re.fullmatch(_COUNTER, phrase):
        return Naming.COUNTER
    if re.fullmatch(_ROW_NUMBER, phrase):
        return Naming.ROW_NUMBER
    if re.search(_QUANTITY, phrase):
        return Naming.QUANTITY
    if timely or re.search("time|stamp|period", phrase) or unix_unit(parse_numbers(cells.head(20)).values):
        return Naming.MENTION
    return Naming.NONE


def _holds_moments(cells: pd.Series) -> bool:
    """Return whether the cells are plainly dates or times. A bare 45,000 may as well be a reading."""
    if cells.dtype.kind in "mM":
        return True
    numbers = parse_numbers(cells.head(20))
    if numbers.is_other.any():
        return holds_clock_times(cells) or holds_dates(cells.head(_GLANCE))
    return bool((numbers.values > 1e7).any()) and holds_dates(cells.head(_GLANCE))


def find_clock(sheet: Sheet, free: Sequence[str], label: str | None, window: int, decimal: str) -> list[str]:
    """Return the one or more of the `free` columns that make the time, or none."""
    namings = {name: naming_of(sheet.cells[name]) for name in free}
    candidates = [([name], naming) for name, naming in namings.items() if naming > Naming.QUANTITY]
    parts = _parts_of_time(sheet, namings, decimal)
    if len(parts) > 1:
        candidates.insert(0, (parts, Naming.TIME))
    best, best_rank = list[str](), (False, False, 0)
    for names, naming in candidates:
        if naming >= Naming.MENTION:
            times = _read(sheet, names, decimal)
        else:
            times = parse_numbers(sheet.cells[names[0]], decimal).values
        known = times[np.isfinite(times)]
        # A date alone may be as much of a time as a row counter is, and a time of day says more than both.
        rank = (naming >= Naming.MENTION, naming == Naming.TIME, len(np.unique(known)))
        if rank <= best_rank or len(known) < 0.9 * len(times):
            continue
        is_clock = _runs_like_a_clock(known, naming, window)
        if is_clock is None:
            others = [name for name in free if name not in names and namings[name] <= Naming.NONE]
            roughness = _roughness(sheet, times, [label, *others] if label else others, decimal)
            is_clock = roughness < (1.1 if naming >= Naming.COUNTER else 0.9)
        if is_clock:
            best, best_rank = names, rank
    return best


def _read(sheet: Sheet, names: Sequence[str], decimal: str) -> Array:
    try:
        return read_clock(sheet, names, decimal).values
    except InputError:
        if _holds_moments(sheet.cells[names[0]]):
            raise  # dates are the time even if one cell is wrong, so the user has to see this
        return parse_numbers(sheet.cells[names[0]], decimal).values


def _parts_of_time(sheet: Sheet, namings: Mapping[str, Naming], decimal: str) -> list[str]:
    """Return columns of which each divides the one before, as hours do a date."""

    def coarseness(name: str) -> float:
        is_date = not holds_clock_times(sheet.cells[name]) and _holds_moments(sheet.cells[name])
        return np.inf if is_date else SECONDS.get(unit_named(name) or "", SECONDS["h"] / 2)

    named = {name: sheet.cells[name].head(_GLANCE) for name in namings if namings[name] == Naming.TIME}
    whole = [name for name, cells in named.items() if not has_fractions(parse_numbers(cells, decimal).values)]
    calendar = [sheet.find(name) for name in ("year", "month", "day")]
    chain = [x for x in calendar if x and x in namings] if set(calendar[:2]) <= set(namings) else []
    for name in sorted((x for x in whole if x not in chain), key=coarseness, reverse=True):
        if not chain:
            chain = [name]
            continue
        before, after = _read(sheet, chain, decimal), _read(sheet, [*chain, name], decimal)
        tick = np.diff(np.unique(before[np.isfinite(before)])).min(initial=SECONDS["d"])
        added = (after - before)[np.isfinite(after)]
        cells = sheet.cells[name]
        divides = len(added) and 0 < np.ptp(added) < tick
        if divides and (holds_clock_times(cells) or len(np.unique(after)) > as_text(cells).nunique()):
            chain.append(name)
    return chain


def _runs_like_a_clock(times: Array, naming: Naming, window: int) -> bool | None:
    """Return whether these are the rows' times, or None where only the other columns can tell."""
    steps = np.diff(times)
    moves = steps[steps != 0]
    if len(moves) < _FEWEST_STEPS:
        return False
    falls = int((moves < 0).sum())
    against = min(falls, len(moves) - falls)
    distinct = np.unique(times)
    # What goes round within every window, or through the hours of a day, does not say which row is later.
    is_round = len(distinct) < window and against * window > len(times)
    if is_round or (against > 1 and np.array_equal(distinct, np.arange(24))):
        return False
    if against <= 0.1 * len(moves) or (against * window <= len(times) and against <= 0.3 * len(moves)):
        return naming >= Naming.MENTION or (naming == Naming.NONE and _is_steady(np.abs(steps)))
    is_counted = len(distinct) > 0.9 * len(times) and _is_steady(np.diff(distinct))
    if naming >= Naming.COUNTER:
        return is_counted or None
    # A clock's values fill their range evenly, and a measurement's crowd together.
    evenly = np.linspace(distinct[0], distinct[-1], len(times))
    is_level = np.abs(np.sort(times) - evenly).max() < 0.1 * np.ptp(distinct)
    return None if is_counted or (naming == Naming.MENTION and is_level) else False


def _is_steady(steps: Array) -> bool:
    """Return whether nearly all steps are the same, as a clock's are and a measurement's are not."""
    usual = np.median(steps)
    return bool((np.abs(steps - usual) < 0.02 * usual).mean() > 0.9)


def _roughness(sheet: Sheet, times: Array, names: Sequence[str], decimal: str) -> float:
    """Return how much these columns jump from row to row in order of `times`, against the file's order."""
    runs = [name for name in sheet.cells if is_named_like_a_run(name)]
    codes = [as_text(sheet.cells[name]).factorize()[0] for name in runs]
    order = np.lexsort([times, *(own for own in codes if own.max() < len(own) / 2)])
    ratios = []
    for name in [name for name in names if name not in runs][:_COMPARED_COLUMNS]:
        values = parse_numbers(sheet.cells[name], decimal).values
        if np.isnan(values).all():
            values = as_text(sheet.cells[name]).factorize()[0]
        ranks = pd.Series(values).rank().to_numpy()
        given, ordered = (np.nansum(np.abs(np.diff(own))) for own in (ranks, ranks[order]))
        if given:
            ratios.append(np.clip(ordered / given, 0.5, 1.5))
    return float(np.mean(ratios)) if ratios else 1.0
