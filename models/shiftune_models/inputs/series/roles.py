"""A long table's columns of time and of groups, and its rate. As channels, they would give a window away."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig, one_or_several
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.base import SpecKeys
from shiftune_models.inputs.series.clocks import Naming, find_clock, is_named_like_a_run, naming_of
from shiftune_models.inputs.series.recordings import read_timeline, time_columns
from shiftune_models.inputs.series.resampling import SAME_RATE
from shiftune_models.inputs.tables import contents
from shiftune_models.inputs.tables.contents import Sheets, columns_besides, holds_numbers
from shiftune_models.inputs.tables.roles import Roles, guess_roles
from shiftune_models.io.cells import as_text, is_empty, is_gap
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.times import read_times

logger = logging.getLogger(__name__)

_FEWEST_NUMBERED_RUNS = 8
_FEWEST_STEPS = 4  # in a window that resampling has shortened
_CALENDAR = r"(?i)year|month|week(day)?|day|hour"


def guess_series_keys(sheets: Sheets, data: DataConfig, drafting: bool) -> SpecKeys:
    """Return a table's keys, and those that put its rows in order and leave only readings as channels."""
    roles = Roles(sheets, data)
    _guess_order(roles)
    guess_roles(roles, drafting, finds_groups=False)  # here the groups are the recordings
    source, data = roles.source, roles.data
    free = columns_besides(source, roles.label, *data.unread_columns(), *data.number_columns)
    words = [x for x in free if not holds_numbers(source.cells[x], source.decimal or data.decimal or ".")]
    if words:
        problem = "These columns of %s hold no numbers, so are no channels: %s."
        logger.warning(problem, source.path, listed(words))
    roles.add("ignore_columns", words, "no channels")
    return roles.keys | _guess_rate(sheets.every, roles.data)


def _guess_order(roles: Roles) -> None:
    """Find the time and the group, and ignore whatever else counts rows or recordings."""
    source, label, data = roles.source, roles.label, roles.data
    labels = {label, *map(source.find, data.flag_columns())}
    if labels & {*map(source.find, (data.group_column, *data.time_columns()))}:
        raise InputError(
            f"{label!r} holds the labels, which must not decide where the target's windows lie. Name another "
            "column as data.group_column or data.time_column, or none."
        )

    def free(data: DataConfig) -> list[str]:
        return contents.scalars_besides(source, label, *data.unread_columns(), *data.number_columns)

    decimal = source.decimal or data.decimal or "."
    window = data.window or 0
    if data.time_column:
        clock = (
            time_columns(source, replace(data, label_column=data.label_column or label))
            or data.time_columns()
        )
    else:
        clock = find_clock(source, free(data), label, window, decimal)
    if len(clock) > len(data.time_columns()):
        roles.assign("time_column", one_or_several(clock), "puts the rows in order")
    times = read_times(source, clock, decimal) if clock else np.arange(len(source.cells))
    with_ignored = free(replace(roles.data, ignore_columns=()))
    runs = [name for name in with_ignored if _numbers_runs(source.cells[name], times, window)]
    roles.offer("group_column", _best_groups(roles, runs, times), "tells the recordings apart")

    timeline = read_timeline(source, replace(roles.data, ignore_columns=(*data.ignore_columns, *runs)))
    recordings = [recording.rows for recording in timeline.recordings]
    others = [name for name in free(roles.data) if holds_numbers(source.cells[name].head(200), decimal)]
    counting = [x for x in others if x in runs or _tells_time(source.cells[x], recordings, decimal)]
    roles.add("ignore_columns", counting, "times and numbers of runs")


def _repeats(times: Array, cells: pd.Series | None = None) -> float:
    """Return the share of rows that have an earlier row's time, within each value of `cells`."""
    moments = pd.DataFrame({"time": times, "group": 0 if cells is None else cells.array})
    return float(moments.duplicated().mean())


def _numbers_runs(cells: pd.Series, times: Array, window: int) -> bool:
    """Return whether a column says which recording a row is from, and is no reading."""
    if cells.nunique() > max(2 * len(cells) / window, 1):
        return False
    is_named = is_named_like_a_run(str(cells.name))
    text = as_text(cells)
    if is_named:  # a spreadsheet names a run only in its first row
        text = text.mask(is_gap(cells)).ffill().fillna("")
    codes, names = text.factorize()
    if np.median(np.bincount(codes)) < window / 2:
        return False
    values = parse_numbers(pd.Series(names)).values
    is_reading = naming_of(cells) == Naming.QUANTITY or contents.has_fractions(values)
    changes = np.flatnonzero(np.diff(codes))
    is_in_blocks = len(changes) < len(names)
    if _repeats(times) > 0.05 and _repeats(times, text) < 0.2 * _repeats(times):
        # Where the time starts again with each block, a reading need not be spent on telling them apart.
        return not (is_reading and is_in_blocks)
    if is_reading or "" in names:
        return False
    if is_named:  # but `run` may also say whether a machine is running
        switches = int(np.count_nonzero(np.diff(codes[np.argsort(times, kind="stable")])))
        return is_in_blocks or switches < len(names) or not set(values) <= {0, 1}
    if not (is_in_blocks and len(changes) and values[0] in (0, 1) and (np.diff(values) == 1).all()):
        return False
    steps = np.diff(times)
    is_break = (steps[changes] < 0) | (steps[changes] > 10 * np.median(steps))
    return bool(is_break.all() or len(names) >= _FEWEST_NUMBERED_RUNS)


def _best_groups(roles: Roles, runs: Sequence[str], times: Array) -> list[str]:
    """Return the usable columns: first those that leave the fewest rows with one time, then the finest."""
    sheets, cells = roles.sheets.every, roles.source.cells
    ignored = set(map(roles.source.find, roles.data.ignore_columns))

    def is_usable(name: str) -> bool:
        is_varied = any(sheet.find(name) and sheet.column(name).nunique() > 1 for sheet in sheets)
        is_complete = not is_empty(cells[name]).any()
        return is_varied and is_complete and (name not in ignored or _repeats(times) > 0.05)

    def rank(name: str) -> tuple[float, bool, int]:
        return round(_repeats(times, cells[name]), 2), not is_named_like_a_run(name), -cells[name].nunique()

    shared = [name for name in runs if all(sheet.find(name) for sheet in sheets)]
    return sorted(filter(is_usable, shared or runs), key=rank)


def _tells_time(cells: pd.Series, recordings: Sequence[Array], decimal: str) -> bool:
    """Return whether it is a second clock or a counter. Tables find their own row numbers."""
    naming = naming_of(cells)
    values = parse_numbers(cells, decimal).values
    steps = np.concatenate([np.diff(values[rows]) for rows in recordings])
    if naming >= Naming.MENTION:
        rises = (steps < 0).sum() < 0.02 * (steps > 0).sum()
        return rises and not re.fullmatch(_CALENDAR, str(cells.name))
    return naming == Naming.NONE and not contents.has_fractions(values) and bool((steps == 1).mean() > 0.9)


def _guess_rate(sheets: Sequence[Sheet], data: DataConfig) -> SpecKeys:
    """Return the slowest input's step, since no resampling can give it what it has not recorded.

    A window then lasts as long as `data.window` rows of the first input do.
    """
    timelines = [] if data.time_step and data.time_unit else [read_timeline(x, data) for x in sheets]
    timed = [timeline for timeline in timelines if timeline.step]
    if not timed:
        return {}
    first = timed[0]
    unit = data.time_unit or first.unit
    keys: SpecKeys = {"time_unit": (unit, "")} if unit else {}
    if data.time_step:
        return keys
    own = first.step * first.scale(first.step, unit)
    steps = [timeline.step * timeline.scale(own, unit) for timeline in timed]
    step = max(steps)
    if step <= SAME_RATE * own:
        return {"time_step": (float(f"{own:.6g}"), "other rates are resampled")} | keys
    assert data.window is not None
    window = max(round(data.window * own / step), min(data.window, _FEWEST_STEPS))
    logger.warning(
        "%s is sampled %.3g times as slowly as %s, so all data is resampled to its rate, at which a window "
        "has %d steps.",
        *(timed[steps.index(step)].path, step / own, first.path, window),
    )
    keys["time_step"] = float(f"{step:.6g}"), "the slowest input's; others are resampled"
    keys["window"] = window, f"steps, for {data.window} rows of {first.path.name}"
    if data.stride:
        keys["stride"] = max(round(data.stride * window / data.window), 1), "steps"
    return keys
