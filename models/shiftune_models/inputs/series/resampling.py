"""From a recording's rows to steps that are evenly spaced, at the model's rate."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.series.recordings import MOST_UNEVEN, Timeline, longest_step

SAME_RATE = 1.03  # the ratio up to which two rates count as one
_MOST_SLOWER = 20  # times the model's step


@dataclass(frozen=True)
class Stretch:
    """An unbroken part of a recording."""

    recording: int  # its number
    group: str
    rows: Array  # in the sheet
    places: Array  # of each row, in the recording's usual steps from the first
    ratio: Fraction  # of the model's rate to the recording's

    @property
    def _count(self) -> int:
        return round(self.places[-1]) + 1

    @property
    def _skipped(self) -> int:
        """Return how many rows precede the first step. A slower step falls on the last row that it covers."""
        return int(np.clip(int(1 / self.ratio), 1, self._count)) - 1

    def __len__(self) -> int:
        return math.ceil((self._count - self._skipped) * self.ratio)

    def rows_at(self, steps: Array) -> Array:
        """Return the index in `rows` that is nearest to each of the model's steps. The last is the last."""
        borders = (self.places[1:] + self.places[:-1]) / 2
        nearest = np.searchsorted(borders, self._skipped + steps / float(self.ratio), "right")
        return np.where(steps >= len(self) - 1, len(self.rows) - 1, nearest)

    def resampled(self, readings: Array, window: int, keeps_aliases: bool) -> Array:
        """Return a row for each of the model's steps, from the sheet's. Too few are mirrored to a window."""
        values = readings[self.rows]
        grid = np.arange(self._count)
        if np.isnan(values).any() or not np.array_equal(self.places, grid):
            longest = window / float(self.ratio)
            values = np.column_stack([interpolated(grid, self.places, own, longest) for own in values.T])
        if self.ratio != 1:
            from scipy.signal import firwin, resample_poly  # slow to import

            up, down = self.ratio.as_integer_ratio()
            band = up if keeps_aliases else max(up, down)
            taps = firwin(20 * band + 1, 1 / band, window=("kaiser", 5)) if band > 1 else np.ones(1)
            level = np.median(values, axis=0)  # on a large one, the filter's ripple would show
            centred = values[self._skipped :] - level
            values = level + resample_poly(centred, up, down, window=taps, padtype="edge")
        return np.pad(values, ((max(window - len(values), 0), 0), (0, 0)), "reflect")


def interpolated(grid: Array, places: Array, values: Array, longest: float) -> Array:
    """Return the values at `grid`, on straight lines between those that are known.

    An outage of over `longest` takes their median, unless they change so slowly that a line is nearer.
    """
    places, values = places[~np.isnan(values)], values[~np.isnan(values)]
    if not len(values):
        return np.full(len(grid), np.nan)
    line = np.interp(grid, places, values)
    spans = np.diff(places, prepend=grid[0], append=grid[-1])
    if spans.max() > longest:
        trend = pd.Series(values).groupby(places // spans.max()).transform("mean")
        if 2 * np.var(trend) < np.var(values):
            is_out = (spans[np.searchsorted(places, grid)] > longest) & ~np.isin(grid, places)
            line[is_out] = np.median(values)
    return line


def stretches_of(timeline: Timeline, data: DataConfig) -> list[Stretch]:
    """Cut the recordings at their gaps. Without a `data.time_step`, the rows count as evenly spaced."""
    step = data.time_step and data.time_step / timeline.scale(data.time_step, data.time_unit)
    if step and timeline.step > _MOST_SLOWER * step:
        raise InputError(
            f"{timeline.path} has a row for every {timeline.step / step:,.0f} of the model's steps, and the "
            f"limit is {_MOST_SLOWER}. Give data at a faster rate, or search with this as the target."
        )
    found = []
    for number, recording in enumerate(timeline.recordings):
        own = recording.step or 1.0
        ratio = _ratio(own, step) if recording.step and step else Fraction(1)
        steps = np.diff(recording.times)
        gaps = np.flatnonzero(steps > max(longest_step(steps), MOST_UNEVEN * own / ratio)) + 1
        for rows, times in zip(np.split(recording.rows, gaps), np.split(recording.times, gaps), strict=True):
            places = (times - times[0]) / own
            if not step or _is_even(places, data.window or 0):
                places = np.arange(len(rows))
            elif np.abs(places - places.round()).max() < 0.01:  # so that rounding does not blur the readings
                places = places.round()
            found.append(Stretch(number, recording.group, rows, places, ratio))
    return found


def _ratio(own: float, wanted: float) -> Fraction:
    """Return the ratio of two rates in small terms, which keep the filter short."""
    factor = max(own / wanted, wanted / own)
    if factor <= SAME_RATE:
        return Fraction(1)
    near = Fraction(factor).limit_denominator(max(int(100 / factor), 1))
    return near if own > wanted else 1 / near


def _is_even(places: Array, window: int) -> bool:
    """Return whether only the stamps jitter: no row is skipped or repeated, and windows last equally long."""
    span = min(window, len(places)) - 1
    if not span:
        return True
    errors = np.abs(places[span:] - places[:-span] - span)
    is_steady = (errors <= max(1, (SAME_RATE - 1) * span)).mean() > 0.95
    steps = np.diff(places)
    return bool(is_steady and steps.min() > 0 and steps.max() <= MOST_UNEVEN)
