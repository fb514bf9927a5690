"""The recordings in a long table: their rows in order of time, and their rates."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.series.clocks import Naming, find_clock, is_named_like_a_run, naming_of
from shiftune_models.inputs.tables.contents import scalars_besides
from shiftune_models.io.cells import as_text
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.times import SECONDS, from_clock_digits, read_clock

logger = logging.getLogger(__name__)

MOST_UNEVEN = 1.75  # times the usual step. A longer one has skipped a row
_LONGEST_BRIDGED = 5.5  # times the upper quartile of the steps
_MOST_RATIO, _MOST_RATIO_IN_OTHER_UNIT = 50, 8


@dataclass(frozen=True)
class Recording:
    group: str  # empty if the table names none
    rows: Array  # in the sheet, in order of time
    times: Array
    step: float  # 0 where the times only count the rows


@dataclass(frozen=True)
class Timeline:
    path: Path
    recordings: list[Recording]
    column: str | None = None  # that the times are from
    unit: str | None = None

    @property
    def step(self) -> float:
        """Return the time between rows in the recordings that hold most rows, or 0 if it is unknown."""
        timed = [(each.step, len(each.rows)) for each in self.recordings if each.step]
        steps, counts = zip(*timed or [(0, 1)], strict=True)
        return float(np.quantile(steps, 0.5, weights=counts, method="inverted_cdf"))

    def scale(self, step: float, unit: str | None) -> float:
        """Return what turns its times into `unit`. Where a unit is not known, `step` has to show it."""
        if self.unit and unit:
            return SECONDS[self.unit] / SECONDS[unit]
        ratio = self.step / step
        if not self.step or 1 / _MOST_RATIO <= ratio <= _MOST_RATIO:
            return 1.0
        problem = (
            f"{self.path}: its rows are {self.step:g} {self.unit or 'units'} apart in {self.column!r}, and "
            f"those of the other data {step:g} {unit or 'units'}."
        )
        cure = "Put the unit in the column's name in every file, as in time_ms."
        for days in (SECONDS["d"], 1 / SECONDS["d"]):  # in which a spreadsheet counts
            if np.isclose(ratio, days, 0.03, 0):
                return 1 / days
        prefix = 1000.0 ** round(np.log10(ratio) / 3)
        if not 1 / _MOST_RATIO_IN_OTHER_UNIT <= ratio / prefix <= _MOST_RATIO_IN_OTHER_UNIT:
            raise InputError(f"{problem} That may be another rate, or another unit. {cure}")
        logger.warning("%s That is taken for another unit, and not for another rate. %s", problem, cure)
        return 1 / prefix


def read_timeline(sheet: Sheet, data: DataConfig) -> Timeline:
    assert data.window is not None
    names = np.full(len(sheet.cells), "", object)
    if sheet.find(data.group_column):
        names = sheet.filled(str(data.group_column), "names no group. Fill it in.").to_numpy(object)
    codes = pd.factorize(names)[0]
    columns = time_columns(sheet, data)
    if not columns:
        untimed = [Recording(names[rows[0]], rows, np.arange(len(rows)), 0) for rows in _rows_by(codes)]
        return Timeline(sheet.path, untimed)
    clock = from_clock_digits(read_clock(sheet, columns, data.decimal or "."))
    times = clock.values.copy()
    if pd.MultiIndex.from_arrays([codes, times]).has_duplicates:  # a trial may number within a subject
        others = filter(None, (sheet.find(name) for name in data.ignore_columns if is_named_like_a_run(name)))
        runs = [as_text(sheet.cells[name]).to_numpy() for name in others]
        runs = [x for x in runs if all(x) and 2 * len(set(x)) < len(x)]
        codes = pd.MultiIndex.from_arrays([codes, *runs]).factorize()[0]
    groups = _rows_by(codes)
    for rows in groups:
        if np.isnan(times[rows]).any() and _direction(times[rows]):
            times[rows] = pd.Series(times[rows]).interpolate(limit_area="inside")
    cells = sheet.column(columns[0])
    sheet.refuse(cells, np.isnan(times), "is no time. Fill it in.")
    is_copy = _copies(sheet, data, pd.DataFrame({"group": codes, "time": times}))
    day = SECONDS["d"] / SECONDS[clock.unit] if clock.unit else np.inf
    recordings = []
    for group in groups:
        for rows in _in_order(group, times, data.window):
            own = times[rows] - times[rows[0]]
            is_shared = np.append(False, np.diff(own) == 0) & ~is_copy[rows]
            if is_shared.mean() > 0.1 and not _direction(times[group]):
                cure = "Name the column that tells the series apart as data.group_column, or sort the rows."
                sheet.refuse(cells.iloc[rows], is_shared, f"is the time of another row too. {cure}")
            ticks = _ticks(own, is_shared, data.window)
            timed = (own, _usual_step(np.diff(own))) if ticks is None else _between_ticks(own, ticks, day)
            recordings.append(Recording(names[rows[0]], rows, *timed))
    return Timeline(sheet.path, recordings, columns[0], clock.unit)


def _rows_by(codes: Array) -> list[Array]:
    return list(pd.Series(codes).groupby(codes).indices.values())


def time_columns(sheet: Sheet, data: DataConfig) -> list[str]:
    """Return this file's columns of time. It may name them otherwise than `data`, or split one in two."""
    stated = [*filter(None, map(sheet.find, data.time_columns()))]
    is_found = len(stated) == len(data.time_columns())
    if is_found and (len(stated) != 1 or sheet.cells[stated[0]].is_unique):
        return stated
    free = scalars_besides(
        sheet, data.first_label, *data.flag_columns(), data.group_column, *data.number_columns
    )
    named = [name for name in free if naming_of(sheet.cells[name]) == Naming.TIME]
    found = find_clock(sheet, named, None, data.window or 0, sheet.decimal or data.decimal or ".")
    return stated if is_found and stated[0] not in found else found


def _copies(sheet: Sheet, data: DataConfig, moments: pd.DataFrame) -> Array:
    """Return which rows repeat an earlier row's time and readings."""
    if not moments.duplicated().any():
        return np.zeros(len(moments), bool)
    readings = sheet.cells[scalars_besides(sheet, data.first_label, *data.unread_columns())]
    return pd.concat([moments, readings.reset_index(drop=True)], axis=1).duplicated().to_numpy()


def _direction(times: Array) -> int:
    """Return 1 if they mostly rise, -1 if they mostly fall, and 0 if they are in no order."""
    signs = np.sign(np.diff(times[~np.isnan(times)]))
    if abs(signs.sum()) < 0.4 * np.count_nonzero(signs):
        return 0
    return -1 if signs.sum() < 0 else 1


def _in_order(rows: Array, times: Array, window: int) -> list[Array]:
    """Return one group's rows in order of time, in several recordings if its time starts again."""
    direction = _direction(times[rows])
    rows = rows[:: direction or 1]
    own = times[rows]
    near = int(np.clip(window // 2, 1, 8))
    falls = np.flatnonzero(np.diff(own) < 0) + 1 if direction else ()
    # A row that is merely out of place is followed by later ones.
    restarts = [n for n in falls if own[n : n + near].max() <= own[max(n - near, 0) : n].min()]
    parts = np.split(rows, restarts) if restarts and _overlap(own) else [rows]
    return [part[np.argsort(times[part], kind="stable")] for part in parts]


def _overlap(times: Array) -> bool:
    """Return whether rows that go back in time cover the same time again, rather than fill in the rest."""
    given, merged = np.diff(times), np.diff(np.sort(times))
    if np.ptp(merged) < 0.25 * np.median(merged):
        return False
    usual = np.median(given[given > 0])
    before, after = (steps[(steps > 0) & (steps <= 2 * usual)].sum() for steps in (given, merged))
    return bool(before > after + 0.5 * usual * (given < 0).sum())


def _ticks(times: Array, is_shared: Array, window: int) -> Array | None:
    """Return the rows at which the clock moves on, if it is coarse or stamps the rows in bursts."""
    steps = np.diff(times)
    if is_shared.sum() > 0.25 * (np.count_nonzero(steps) + 1):
        return np.append(0, np.flatnonzero(steps) + 1)
    is_pause = steps > _LONGEST_BRIDGED * np.median(steps[steps > 0]) if steps.any() else steps > 0
    if is_pause.sum() * window > 1.5 * len(times) and steps[is_pause].sum() > 0.7 * steps.sum():
        return np.append(0, np.flatnonzero(is_pause) + 1)
    return None


def _between_ticks(times: Array, ticks: Array, day: float) -> tuple[Array, float]:
    """Return times that are spread evenly between the ticks, and their step if the ticks show it."""
    durations, counts = np.diff(times[ticks]), np.diff(ticks)
    if len(durations) < 2:
        return np.arange(len(times)), 0
    usual = np.median(durations)
    is_whole = durations <= MOST_UNEVEN * usual
    places = np.ones(len(times))
    places[ticks[1:][~is_whole]] += (durations[~is_whole] / usual - 1) * np.median(counts)
    places = places.cumsum() - 1
    # The first tick, and one after a gap, may have begun before the recording did.
    is_whole[1:] &= is_whole[:-1].copy()
    is_whole[0] = False
    counts = counts[is_whole]
    # A date may mark a session of any length, which says nothing of the rate.
    if not len(counts) or usual >= day or counts.std() > 0.25 * counts.mean() + 0.5:
        return places, 0
    step = float(durations[is_whole].sum() / counts.sum())
    return places * step, step


def longest_step(steps: Array) -> float:
    """Return the longest step that is bridged. A longer one is a gap, which no window crosses."""
    return float(_LONGEST_BRIDGED * np.quantile(steps[steps > 0], 0.75)) if steps.any() else np.inf


def _usual_step(steps: Array) -> float:
    """Return a steady clock's step, whatever rows are missing, or an unsteady one's mean step."""
    steps = steps[steps > 0]
    if not len(steps):
        return 0
    middle = np.quantile(steps, 0.5, method="lower")
    is_steady = (np.abs(steps - middle) < 0.25 * middle).mean() > 0.6
    return float(steps[steps <= (1.6 * middle if is_steady else longest_step(steps))].mean())
