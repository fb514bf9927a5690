"""Estimates of a metric that is pooled over samples, such as mIoU or average precision, from a few labels."""

from dataclasses import dataclass

import numpy as np
import scipy

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.estimates import Estimates, inflation, rounded
from shiftune_models.tasks.evidence import TargetSample
from shiftune_models.tasks.intervals import TAIL

_USUAL_SPREAD = 0.15  # the deviation of one sample's effect on the score
_USUAL_WORTH = 2  # That counts as so many labels, since a few may be alike by luck.
_HEAVY_TAIL = 2  # times the variance that labels show: they often miss the few samples that cause most of it
_RESOLUTION = 0.05  # of one sample's score
_EDGE = 0.02  # Nearer to 0 or 1, that scale would stretch an interval over everything.


@dataclass(frozen=True)
class PooledEstimates(Estimates):
    """They need target labels, and give None without them."""

    flattery = 0.2

    def resolution(self, points: Array, sample: TargetSample) -> float:
        return _RESOLUTION / self.worth(sample)

    def points(self, outputs: Array, predictions: Array, sample: TargetSample) -> Array:
        """Return each label's share of the score, plus what the score loses without it (the jackknife)."""
        score = self.metrics.reweighted(sample.validation.metric, outputs[sample.rows], sample.truth)
        weights = sample.weights
        if len(weights) == 1:
            return np.array([score(weights)])
        without = np.array([score(weights * (np.arange(len(weights)) != n)) for n in range(len(weights))])
        whole = score(weights)
        effects = (1 - weights) * (whole - without)
        return weights * (whole - effects.sum()) + effects

    def measured(self, points: Array, sample: TargetSample) -> Estimate:
        """Return Student's interval on the arcsine scale, which keeps it between 0 and 1."""
        value, count = float(np.clip(points.sum() - sample.optimism, 0, 1)), self.worth(sample)
        squares = _HEAVY_TAIL * count**2 * np.square(points - points.sum() * sample.weights).sum()
        freedom = count - 1 + _USUAL_WORTH
        variance = (squares + _USUAL_WORTH * _USUAL_SPREAD**2) / freedom / count * inflation(sample)
        middle = np.arcsin(np.clip(value, _EDGE, 1 - _EDGE) ** 0.5)
        margin = scipy.special.stdtrit(freedom, 1 - TAIL) * variance**0.5 / np.sin(2 * middle)
        low, high = np.sin(np.clip([middle - margin, middle + margin], 0, np.pi / 2)) ** 2
        return rounded(sample.validation.metric, value, min(low, value), max(high, value), len(points))


def richness(amounts: Array) -> Array:
    """Return each sample's share of each class, summed over the classes, so that rare ones count as much."""
    return (amounts / amounts.sum(axis=0).clip(1e-12)).sum(axis=1) + 1e-12
