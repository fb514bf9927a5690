"""How accurate a model is on the target, with a 90% interval, from no labels or from some.

The finalists and the baseline give each prediction a chance c of being right. The true chance is taken to be
sigmoid(a + b logit(c)), with a wide prior on a and b, which labels narrow. Labels only inform that curve, so
it does not matter that suggested ones are no random sample: they were chosen by the predictions alone.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.intervals import TAIL, wilson

_LEAST, _MOST = 0.02, 0.99  # of a chance
_OFFSETS, _SLOPES = np.linspace(-6, 6, 121), np.linspace(0, 2.5, 21)
_SLOPE, _SLOPE_DEVIATION = 1.0, 0.4
# The offset's deviation, by how far apart the domains are.
_AUCS, _DEVIATIONS = (0.55, 0.9), (0.45, 0.75)
_BINS = 100


def estimate(
    chances: Array, credits: Mapping[int, float], domain_auc: float | None, sizes: Array | None = None
) -> Estimate:
    """`credits` says, by row, which of the labelled predictions are right. `sizes` says how many of the
    target's samples each row stands for. A label settles only one of them.
    """
    odds, rows = logit(chances.astype(np.float64).clip(_LEAST, _MOST)), list(credits)
    offsets, slopes = (grid.reshape(-1, 1) for grid in np.meshgrid(_OFFSETS, _SLOPES))
    deviation = np.interp(1.0 if domain_auc is None else domain_auc, _AUCS, _DEVIATIONS)
    log_weights = (
        -0.5 * (np.square(offsets / deviation) + np.square((slopes - _SLOPE) / _SLOPE_DEVIATION))[:, 0]
    )
    right, known = np.array(list(credits.values())), offsets + slopes * odds[rows]
    log_weights += log_expit(known) @ right + log_expit(-known) @ (1 - right)
    weights = np.exp(log_weights - log_weights.max())
    likely = weights > 1e-6
    weights, offsets, slopes = weights[likely] / weights[likely].sum(), offsets[likely], slopes[likely]

    unsettled = np.ones(len(odds)) if sizes is None else sizes.astype(np.float64)
    total, edges = unsettled.sum(), np.linspace(logit(_LEAST), logit(_MOST), _BINS + 1)
    unsettled[rows] -= 1
    counts, squares = (np.histogram(odds, edges, weights=x)[0] for x in (unsettled, unsettled**2))
    others = expit(offsets + slopes * (edges[1:] + edges[:-1]) / 2)
    means = (right.sum() + others @ counts) / total
    deviations = np.sqrt((others * (1 - others)) @ squares.clip(0)) / total + 1e-9
    accuracies = np.linspace(0, 1, 1001)
    below = weights @ ndtr((accuracies - means[:, None]) / deviations[:, None])
    value = float(weights @ means)
    low, high = accuracies[np.searchsorted(below, [TAIL, 1 - TAIL]).clip(max=1000)]
    # Even a target that is labelled throughout is only a sample of what the model will meet.
    least = wilson(min(max(value, 0), 1), total)
    return _rounded("accuracy", value, min(low, least[0]), max(high, least[1]), len(rows))


def from_validation(metric: str, value: float, labels: int, effective_count: float = 0) -> Estimate:
    """Wilson's interval. The winner was chosen on these labels, so it flatters a little."""
    low, high = wilson(value := min(max(value, 0), 1), effective_count or labels)
    return _rounded(metric, value, low, high, labels)


def _rounded(metric: str, value: float, low: float, high: float, labels: int) -> Estimate:
    return Estimate(metric, round(float(value), 4), round(float(low), 4), round(float(high), 4), labels)
