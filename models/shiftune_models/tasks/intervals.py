"""90% intervals of figures that were measured on labelled samples."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
import scipy

from shiftune_models.arrays import Array

TAIL = 0.05
_DRAWS = 1000
_MOST_BLOCKS = 1000

Interval = list[float]


def effective_count(weights: Array) -> float:
    """Return how many samples of equal weight give a mean that is as exact (Kish, 1965)."""
    return float(effective_counts(np.zeros(len(weights), int), weights)[0]) if weights.any() else 0.0


def effective_counts(strata: Array, weights: Array, width: int = 0) -> Array:
    """Return the effective count of each stratum."""
    relative = weights / weights.max()
    sums, squares = (np.bincount(strata, x, width) for x in (relative, np.square(relative)))
    return np.square(sums) / np.where(squares > 0, squares, 1)


def balanced_count(strata: Array, weights: Array) -> float:
    """Return K^2 / sum(1 / n): a mean of K strata's recalls is as exact as the accuracy on so many labels."""
    sizes = effective_counts(strata, weights)
    sizes = sizes[sizes > 0]
    return float(len(sizes) ** 2 / (1 / sizes).sum())


def placements(values: Array, others: Array, weights: Array) -> Array:
    """Return the share of the others' weight that each value is above. A tie counts half."""
    order = np.argsort(others)
    below = np.concatenate([[0], np.cumsum(weights[order])])
    left, right = others[order].searchsorted(values, "left"), others[order].searchsorted(values, "right")
    return (below[left] + below[right]) / 2 / below[-1]


def wilson(share: float, count: float) -> Interval:
    z = NormalDist().inv_cdf(1 - TAIL)
    shrink = 1 + z**2 / count
    middle = (share + z**2 / (2 * count)) / shrink
    margin = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / shrink
    return [float(np.clip(middle - margin, 0, share)), float(np.clip(middle + margin, share, 1))]


def as_share(value: float, variance: float, worth: float) -> Interval:
    """Return an interval that is normal in the log odds, for a figure that is `worth` so many samples."""
    if not (0 < value < 1 and variance > 1e-18):
        return wilson(value, worth)
    # The variance is itself estimated, mostly from the rarest class.
    margin = scipy.special.stdtrit(max(worth / 4, 2), 1 - TAIL) * variance**0.5 / (value * (1 - value))
    return scipy.special.expit(scipy.special.logit(value) + np.array([-margin, margin])).tolist()


def bootstrap(terms: Array, figure: Callable[[Array], Array], weights: Array) -> Interval:
    """Return the interval of a function of the means of `terms`. Many samples are drawn in blocks."""
    random = np.random.default_rng(0)
    blocks = np.array_split(random.permutation(len(terms)), min(len(terms), _MOST_BLOCKS))
    sums = np.stack([weights[rows] @ terms[rows] for rows in blocks])
    sizes = np.array([weights[rows].sum() for rows in blocks])
    draws = random.exponential(size=(_DRAWS, len(blocks)))
    return np.quantile(figure((draws @ sums).T / (draws @ sizes)), [TAIL, 1 - TAIL]).tolist()
