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
from shiftune_models.inputs.base import SpecKeys, with_keys
from shiftune_models.inputs.series.clocks import (
    Naming,
    find_clock,
    has_fractions,
    is_named_like_a_run,
    naming_of,
)
from shiftune_models.inputs.series.recordings import read_timeline, time_columns
from shiftune_models.inputs.series.resampling import SAME_RATE
from shiftune_models.inputs.tables.encoding import holds_numbers
from shiftune_models.io.cells import as_text, holds_lists, is_empty, is_gap
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.times import read_times

logger = logging.getLogger(__name__)

_FEWEST_NUMBERED_RUNS, _FEWEST_STEPS = 8, 4
_CALENDAR = r"(?i)year|month|week(day)?|day|hour"


def guess_order(sheets: Sequence[Sheet], label: str, data: DataConfig) -> SpecKeys:
    """Return the keys that put the rows in order, and that keep whatever else does so from the channels.

    The first of the `sheets` is the labelled one.
    """
    source = sheets[0]
    if label in map(source.find, (data.group_column, *data.time_columns())):
        raise InputError(
            f"{label!r} holds the labels, which must not decide where the target's windows lie. Name another "
            "column as data.group_column or data.time_column, or none."
        )
    keys: SpecKeys = {}

    def free(also: Sequence[str] = ()) -> list[str]:
        unread = set(map(source.find, with_keys(data, keys).unread_columns())) - set(map(source.find, also))
        taken = {label, *unread, *map(source.find, data.number_columns)}
        return [name for name, cells in source.cells.items() if name not in taken and not holds_lists(cells)]

    decimal, window = source.decimal or data.decimal or ".", data.window or 0
    if data.time_column:
        clock = time_columns(source, replace(data, label_column=label)) or data.time_columns()
    else:
        clock = find_clock(source, free(), label, window, decimal)
    if len(clock) > len(data.time_columns()):
        keys["time_column"] = one_or_several(clock), "puts the rows in order"
    times = read_times(source, clock, decimal) if clock else np.arange(len(source.cells))
    numbering = [
        name for name in free(data.ignore_columns) if _numbers_runs(source.cells[name], times, window)
    ]
    if not data.group_column:
        shared = [name for name in numbering if all(sheet.find(name) for sheet in sheets)]
        group = _best_group(sheets, shared or numbering, times, data)
        keys |= {"group_column": (group, "tells the recordings apart")} if group else {}
    without_runs = replace(with_keys(data, keys), ignore_columns=(*data.ignore_columns, *numbering))
    recordings = [each.rows for each in read_timeline(source, without_runs).recordings]
    others = [name for name in free() if holds_numbers(source.cells[name].head(200), decimal)]
    counting = [x for x in others if x in numbering or _tells_time(source.cells[x], recordings, decimal)]
    if counting:
        keys["ignore_columns"] = (*data.ignore_columns, *counting), "times and numbers of runs"
    return keys


def _repeats(times: Array, cells: pd.Series | None = None) -> float:
    """Return the share of rows that have an earlier row's time, within each value of `cells`."""
    moments = pd.DataFrame({"time": times, "group": 0 if cells is None else cells.array})
    return float(moments.duplicated().mean())


def _numbers_runs(cells: pd.Series, times: Array, window: int) -> bool:
    """Return whether a column says which recording a row is from, and is no reading."""
    if cells.nunique() > max(2 * len(cells) / window, 1):
        return False
    text = as_text(cells)
    if is_named_like_a_run(str(cells.name)):  # a spreadsheet names a run only in its first row
        text = text.mask(is_gap(cells)).ffill().fillna("")
    codes, names = text.factorize()
    if np.median(np.bincount(codes)) < window / 2:
        return False
    values = parse_numbers(pd.Series(names)).values
    is_reading = naming_of(cells) == Naming.QUANTITY or has_fractions(values)
    changes = np.flatnonzero(np.diff(codes)) + 1
    is_in_blocks = len(changes) < len(names)
    if _repeats(times) > 0.05 and _repeats(times, text) < 0.2 * _repeats(times):
        # Where the time starts again with each block, a reading need not be spent on telling them apart.
        return not (is_reading and is_in_blocks)
    if is_reading or (text == "").any():
        return False
    if is_named_like_a_run(str(cells.name)):
        switches = np.count_nonzero(np.diff(codes[np.argsort(times, kind="stable")]))
        is_switch = set(values) <= {0, 1} and not is_in_blocks and switches >= len(names)
        return not is_switch  # `run` may say whether a machine is running
    if not (is_in_blocks and len(changes) and values[0] in (0, 1) and (np.diff(values) == 1).all()):
        return False
    steps = np.diff(times)
    is_break = (steps[changes - 1] < 0) | (steps[changes - 1] > 10 * np.median(steps))
    return bool(is_break.all() or len(names) >= _FEWEST_NUMBERED_RUNS)


def _best_group(sheets: Sequence[Sheet], names: Sequence[str], times: Array, data: DataConfig) -> str | None:
    """Return the column that leaves the fewest rows with one time, and of those the finest."""
    source, ignored = sheets[0], set(map(sheets[0].find, data.ignore_columns))

    def rank(name: str) -> tuple[float, bool, int]:
        cells = source.cells[name]
        return round(_repeats(times, cells), 2), not is_named_like_a_run(name), -cells.nunique()

    names = [x for x in names if not is_empty(source.cells[x]).any()]
    varied = [x for x in names if any(sheet.find(x) and sheet.column(x).nunique() > 1 for sheet in sheets)]
    return min((x for x in varied if x not in ignored or _repeats(times) > 0.05), key=rank, default=None)


def _tells_time(cells: pd.Series, recordings: Sequence[Array], decimal: str) -> bool:
    """Return whether it is a second clock or a counter. Tables find their own row numbers."""
    naming, values = naming_of(cells), parse_numbers(cells, decimal).values
    steps = np.concatenate([np.diff(values[rows]) for rows in recordings])
    if naming >= Naming.MENTION:
        rises = (steps < 0).sum() < 0.02 * (steps > 0).sum()
        return rises and not re.fullmatch(_CALENDAR, str(cells.name))
    return naming == Naming.NONE and not has_fractions(values) and bool((steps == 1).mean() > 0.9)


def without_words(sheet: Sheet, data: DataConfig) -> SpecKeys:
    """A channel is a number."""
    taken = set(map(sheet.find, (data.label_column, *data.unread_columns(), *data.number_columns)))
    decimal = sheet.decimal or data.decimal or "."
    words = [x for x in sheet.cells if x not in taken and not holds_numbers(sheet.cells[x], decimal)]
    if not words:
        return {}
    logger.warning("These columns of %s hold no numbers, so are no channels: %s.", sheet.path, listed(words))
    return {"ignore_columns": ((*data.ignore_columns, *words), "no channels")}


def guess_rate(sheets: Sequence[Sheet], data: DataConfig) -> SpecKeys:
    """Return the slowest input's step, since no resampling can give it what it has not recorded.

    A window then lasts as long as `data.window` rows of the first input do.
    """
    if data.time_step and data.time_unit:
        return {}
    timed = [(x, x.step) for x in (read_timeline(sheet, data) for sheet in sheets) if x.step]
    if not timed:
        return {}
    first, own = timed[0]
    unit = first.unit if data.time_step else data.time_unit or first.unit
    keys: SpecKeys = {"time_unit": (unit, "")} if unit else {}
    if data.time_step:
        return keys
    own *= first.scale(own, unit)
    slowest, step = max(((x, step * x.scale(own, unit)) for x, step in timed), key=lambda pair: pair[1])
    if step <= SAME_RATE * own:
        return {"time_step": (float(f"{own:.6g}"), "other rates are resampled")} | keys
    assert data.window is not None
    window = max(round(data.window * own / step), min(data.window, _FEWEST_STEPS))
    logger.warning(
        "%s is sampled %.3g times as slowly as %s, so all data is resampled to its rate, at which a window "
        "has %d steps.",
        *(slowest.sheet.path, step / own, first.sheet.path, window),
    )
    keys["time_step"] = float(f"{step:.6g}"), "the slowest input's; others are resampled"
    keys["window"] = window, f"steps, for {data.window} rows of {first.sheet.path.name}"
    if data.stride:
        keys["stride"] = max(round(data.stride * window / data.window), 1), "steps"
    return keys
