"""90% intervals of figures that were measured on labelled samples."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from shiftune_models.arrays import Array

TAIL, DRAWS = 0.05, 1000
_MOST_BLOCKS = 1000

Interval = list[float]


def wilson(share: float, count: float) -> Interval:
    z = ndtri(1 - TAIL)
    shrink = 1 + z**2 / count
    middle = (share + z**2 / (2 * count)) / shrink
    margin = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / shrink
    return [float(np.clip(middle - margin, 0, share)), float(np.clip(middle + margin, share, 1))]


def as_share(value: float, variance: float, worth: float) -> Interval:
    """Normal in the log odds, for a figure that is `worth` so many samples. A perfect one gets Wilson's."""
    if not (0 < value < 1 and variance > 1e-18):
        return wilson(value, worth)
    # The variance is itself estimated, mostly from the rarest class.
    margin = stdtrit(max(worth / 4, 2), 1 - TAIL) * variance**0.5 / (value * (1 - value))
    return expit(logit(value) + np.array([-margin, margin])).tolist()


def bootstrap(terms: Array, figure: Callable[[Array], Array]) -> Interval:
    """Of a function of the means of `terms`, which has a row a sample. Many rows are drawn in blocks."""
    random = np.random.default_rng(0)
    blocks = np.array_split(random.permutation(len(terms)), min(len(terms), _MOST_BLOCKS))
    sums, sizes = np.stack([terms[rows].sum(axis=0) for rows in blocks]), np.array([*map(len, blocks)])
    weights = random.exponential(size=(DRAWS, len(blocks)))
    return np.quantile(figure((weights @ sums).T / (weights @ sizes)), [TAIL, 1 - TAIL]).tolist()
