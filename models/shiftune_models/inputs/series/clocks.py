"""Which of a long table's columns tell the time. A name makes a column likelier, and its values decide."""

import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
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
_GLANCE, _FEWEST_STEPS, _COMPARED_COLUMNS = 500, 5, 8


class Naming(IntEnum):
    """How much a column's name and form suggest the time."""

    QUANTITY = 0
    ROW_NUMBER = 1
    NONE = 2
    MENTION = 3  # as in response_time
    COUNTER = 4
    TIME = 5


def has_fractions(values: Array) -> bool:
    return bool((np.abs(np.modf(values)[0]) > 0).any())


def is_named_like_a_run(name: str) -> bool:
    return not re.search(r"\d", name) and bool(re.fullmatch(_RUN, " ".join(words_of(name))))


def naming_of(cells: pd.Series) -> Naming:
    name = str(cells.name)
    words, glance = words_of(name), cells.head(_GLANCE)
    phrase = " ".join(words)
    timely = [x for x in words if re.fullmatch(_TIME_WORD, x) or (len(x) > 1 and unit_named(x))]
    others = [x for x in words if x not in timely and not unit_named(x) and not re.fullmatch(_QUALIFIER, x)]
    is_stamp = (timely and phrase != "min") or (re.fullmatch(r"t([ _(\[]+\w+[)\]]?)?", name) and "t" in words)
    if (is_stamp and not others and not re.search(r"\d", name)) or _holds_moments(glance):
        return Naming.TIME
    if re.fullmatch(_COUNTER, phrase):
        return Naming.COUNTER
    if re.fullmatch(_ROW_NUMBER, phrase):
        return Naming.ROW_NUMBER
    if re.search(_QUANTITY, phrase):
        return Naming.QUANTITY
    is_mentioned = (
        timely or re.search("time|stamp|period", phrase) or unix_unit(parse_numbers(glance[:20]).values)
    )
    return Naming.MENTION if is_mentioned else Naming.NONE


def _holds_moments(cells: pd.Series) -> bool:
    """Bare numbers that could be dates, such as 45,000, may as well be readings."""
    if cells.dtype.kind in "mM":
        return True
    numbers = parse_numbers(cells.head(20))
    if numbers.is_other.any():
        return holds_clock_times(cells) or holds_dates(cells)
    return bool((numbers.values > 1e7).any()) and holds_dates(cells)


def find_clock(sheet: Sheet, free: Sequence[str], label: str | None, window: int, decimal: str) -> list[str]:
    """Return the one or more of the `free` columns that make the time, or none."""
    namings = {name: naming_of(sheet.cells[name]) for name in free}
    candidates = [([name], naming) for name, naming in namings.items() if naming > Naming.QUANTITY]
    parts = _parts(sheet, [name for name in free if namings[name] == Naming.TIME], free, decimal)
    best, best_rank = list[str](), (False, 0, 0)
    for names, naming in [(parts, Naming.TIME)] * (len(parts) > 1) + candidates:
        if naming >= Naming.MENTION:
            times = _read(sheet, names, decimal)
        else:
            times = parse_numbers(sheet.cells[names[0]], decimal).values
        known = times[np.isfinite(times)]
        # A date alone may be as much of a time as a row counter is, and a time of day says more than both.
        rank = (naming >= Naming.MENTION, naming == Naming.TIME, len(np.unique(known)))
        if rank <= best_rank or len(known) < 0.9 * len(times):
            continue
        others = [name for name in free if name not in names and namings[name] <= Naming.NONE]
        verdict = _judge(known, naming, window)
        if verdict is None:
            most = 1.1 if naming >= Naming.COUNTER else 0.9
            verdict = _roughness(sheet, times, [*filter(None, [label]), *others], decimal) < most
        if verdict:
            best, best_rank = names, rank
    return best


def _read(sheet: Sheet, names: Sequence[str], decimal: str) -> Array:
    """A column of dates is the time even if a cell is wrong, so that error is the user's to see."""
    try:
        return read_clock(sheet, names, decimal).values
    except InputError:
        if _holds_moments(sheet.cells[names[0]].head(_GLANCE)):
            raise
        return parse_numbers(sheet.cells[names[0]], decimal).values


def _parts(sheet: Sheet, named: Sequence[str], free: Sequence[str], decimal: str) -> list[str]:
    """Return columns of which each divides the one before, as hours do a date."""

    def coarseness(name: str) -> float:
        glance = sheet.cells[name].head(_GLANCE)
        is_date = not holds_clock_times(glance) and _holds_moments(glance)
        return np.inf if is_date else SECONDS.get(unit_named(name) or "", SECONDS["h"] / 2)

    whole = [
        x for x in named if not has_fractions(parse_numbers(sheet.cells[x].head(_GLANCE), decimal).values)
    ]
    calendar = [x for x in map(sheet.find, ("year", "month", "day")) if x in free and x]
    chain = calendar if sheet.find("year") in free and sheet.find("month") in free else []
    if len(whole) + len(chain) < 2:
        return []
    for name in sorted((x for x in whole if x not in chain), key=coarseness, reverse=True):
        if not chain:
            chain = [name]
            continue
        before, after = _read(sheet, chain, decimal), _read(sheet, [*chain, name], decimal)
        ticks = np.unique(before[np.isfinite(before)])
        added = (after - before)[np.isfinite(after)]
        if len(added) and 0 < np.ptp(added) < np.diff(ticks).min(initial=SECONDS["d"]):
            is_clock = holds_clock_times(sheet.cells[name])
            if is_clock or len(np.unique(after)) > as_text(sheet.cells[name]).nunique():
                chain = [*chain, name]
    return chain


def _judge(times: Array, naming: Naming, window: int) -> bool | None:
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
