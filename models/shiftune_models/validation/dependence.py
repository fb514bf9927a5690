"""How much less rows tell when they follow each other in time than when they are independent."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array

_BEYOND_CHANCE = 3.0  # standard errors
_FEWEST_SPANS = 6  # that the rows must hold of the longest span
_POOLED_COLUMNS = 16  # columns go together, so more of them tell little more
_LONG_SPANS, _NEARLY = 3, 0.8
_BLOCKS, _BLOCK_ROWS = (4, 10), 100  # of a sorted table: one for so many rows, within these limits
_FEWEST_SORTED, _JUDGED_COLUMNS = 40, 32
_LEAST_STEP = 0.1  # the share of a column's variance that lies between the blocks of a sorted table


def _spans(count: int) -> Array:
    longest = max(count // _FEWEST_SPANS, 2)
    return np.unique(np.geomspace(2, longest, 6).round().astype(int))


def _errors(count: int) -> Array:
    """Return the standard error of each span's variance ratio among independent rows (Lo and MacKinlay)."""
    spans = _spans(count)[:, None]
    return np.sqrt(2 * (2 * spans - 1) * (spans - 1) / (3 * spans * count))


def _window_variances(series: Array) -> tuple[Array, Array]:
    """Return, for each span, the variance of the mean of that many consecutive rows, as a share of one row's.

    Also return by how many standard errors that exceeds the variance for independent rows.
    """
    count, spans = len(series), _spans(len(series))[:, None]
    is_varied = (series != series[0]).any(axis=0)
    scaled = (series - series.mean(axis=0)) / np.where(is_varied, series.std(axis=0), np.inf)
    sums = np.cumsum(np.vstack([0 * scaled[:1], scaled]), axis=0)
    squares = np.stack([np.square(sums[span:] - sums[:-span]).mean(axis=0) for span in spans[:, 0]])
    ratios = np.where(is_varied, squares / spans / (1 - spans / count), 1).clip(1e-3)
    return ratios / spans, np.log(ratios) / _errors(count)


def is_dependent(series: Array) -> Array:
    """Return for each column whether neighbouring rows are more alike than chance allows."""
    return _window_variances(series)[1].max(axis=0) > _BEYOND_CHANCE


def ranks_of(values: Array) -> Array:
    return pd.DataFrame(values).rank(pct=True).to_numpy()


def _blocks(rows: Array, count: int) -> list[Array]:
    """Cut the rows into so many runs, each time where that leaves the least variance within them."""
    cuts: list[int] = []
    while len(cuts) + 1 < count:
        gains = []
        for block in np.split(rows, cuts):
            sums, before = (block - block.mean(axis=0)).cumsum(axis=0)[:-1], np.arange(1, len(block))
            gains += [[-1], np.square(sums).sum(axis=1) * len(block) / (before * before[::-1])]
        cuts = sorted([*cuts, int(np.concatenate(gains).argmax())])
    return np.split(rows, cuts)


def is_sorted(values: Array) -> bool:
    """Return whether the rows were sorted, by a column or by their class, so that their order is no time."""
    count = len(values)
    if count < _FEWEST_SORTED:
        return False
    steps = np.diff(values, axis=0)
    is_varied = (values != np.median(values, axis=0)).mean(axis=0) > 0.1
    if count >= _BLOCK_ROWS and (is_varied & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))).any():
        return True
    variances, scores = _window_variances(values)
    is_slow = scores.max(axis=0) > _BEYOND_CHANCE
    strongest = np.argsort(-variances[-1] * is_slow)[: min(is_slow.sum(), _JUDGED_COLUMNS)]
    if not len(strongest):
        return False
    ranks = ranks_of(values[:, strongest])
    blocks = _blocks(ranks, int(np.clip(count // _BLOCK_ROWS, *_BLOCKS)))
    rest = np.concatenate([block - block.mean(axis=0) for block in blocks])
    has_steps = (rest.var(axis=0) < (1 - _LEAST_STEP) * ranks.var(axis=0)).any()
    has_free_neighbours = _window_variances(rest)[1][0].mean() < _BEYOND_CHANCE / 2
    return bool(has_steps and has_free_neighbours and is_dependent(rest).mean() <= 0.1)


@dataclass(frozen=True)
class Dependence:
    """Each column's autocorrelation time, which is 1 for independent rows, as several spans show it.

    The mean of n consecutive rows has about time / (time + n - 1) of one row's variance.
    """

    times: Array  # a row for each span
    sizes: Array  # of the random sample that was measured, and of the whole table

    @classmethod
    def of(cls, series: Array, total: int, narrowing: Array | float = 1.0) -> Self:
        """Measure a random sample of `total` rows, in their order.

        Rows that cover only the share `narrowing` of a column's variance are that much more alike.
        """
        count, series = len(series), series.astype(np.float64)
        variances, scores = _window_variances(series)
        is_slow = scores.max(axis=0) > _BEYOND_CHANCE
        variances = np.where(is_slow, 1 - narrowing * (1 - variances), variances).clip(0, 1 - 1e-6)
        times = (_spans(count)[:, None] - 1) * variances / (1 - variances)
        # Among many columns, some show too little by chance. Each is raised towards the others.
        pooled = min(scores.shape[1], _POOLED_COLUMNS)
        if pooled and scores.mean(axis=1).max() * pooled**0.5 > _BEYOND_CHANCE:
            usual = np.quantile(times, 0.8, axis=1, keepdims=True)
            times = np.maximum(times, np.minimum(usual, times * np.exp(_BEYOND_CHANCE * _errors(count))))
            is_slow = np.ptp(series, axis=0) > 0
        times = 1 + (times.clip(1) - 1) * total / count
        return cls(np.where(is_slow, times, 1.0), np.array([count, total]))

    def freedom(self) -> Array:
        """Return each time's degrees of freedom. One that only the long spans show rests on few of them."""
        count, total = self.sizes
        times, spans = self.times[-_LONG_SPANS:], _spans(count)[-_LONG_SPANS:]
        shortest = spans[(times >= _NEARLY * times.max(axis=0)).argmax(axis=0)]
        freedom = np.minimum(1.5 * count / shortest, 2 / (self.excess(total) + 1 / count))
        return np.where(self.times.max(axis=0) > 1, freedom, count)

    def excess(self, rows: int) -> Array:
        """Return how much more the mean of so many consecutive rows varies than that of independent ones."""
        count, total = self.sizes
        spans = _spans(count) * total / count
        has_bearing = spans >= min(rows, spans[-1]) / 4
        time = np.where(has_bearing[:, None], self.times, 1).max(axis=0)
        return time / (time + rows - 1) - 1 / rows
