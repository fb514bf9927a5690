"""A summary of a domain that holds none of its samples, and how far other samples lie from it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import scipy

from shiftune_models.arrays import Array

DIRECTIONS = 96  # that wide data is seen along
_QUANTILES = np.linspace(0.02, 0.98, 25)
_FARTHEST = 1e6  # deviations


@lru_cache(4)
def _directions(width: int) -> Array:
    """Return directions of random signs. A hash gives the same ones in every release of NumPy."""
    drawn = np.frombuffer(hashlib.shake_128(b"shiftune").digest(width * DIRECTIONS), np.uint8)
    return np.where(drawn.reshape(width, DIRECTIONS) < 128, -1, 1) / width**0.5


def projected(values: Array) -> Array:
    return values if values.shape[1] <= DIRECTIONS else values @ _directions(values.shape[1])


def counts_below(values: Array, edges: Array) -> Array:
    """Count the rows at or below each edge. `edges` has a column for each column of `values`."""
    single = values.astype(np.float32)
    return np.stack([(single <= edge).sum(axis=0) for edge in edges])


def _edges(values: Array) -> Array:
    """Return an edge on both sides of each quantile, so that no tie lies on an edge."""
    quantiles = np.quantile(values, _QUANTILES, axis=0, method="nearest")
    margin = 1e-4 * np.ptp(quantiles, axis=0) + 1e-6 * np.abs(quantiles) + 1e-12
    return np.concatenate([quantiles - margin, quantiles + margin]).astype(np.float32)


def _shrunk_covariance(values: Array) -> Array:
    """Return the oracle approximating shrinkage estimate (Chen et al., 2010)."""
    count, width = values.shape
    centred = values - values.mean(axis=0)
    covariance = centred.T @ centred / count
    usual, squares = np.trace(covariance) / width, np.square(covariance).mean()
    excess = (count + 1) * (squares - usual**2 / width)
    share = min((squares + usual**2) / excess, 1.0) if excess > 0 else 1.0
    return (1 - share) * covariance + share * usual * np.eye(width)


@dataclass(frozen=True)
class Profile:
    """Each value's distribution, and that of one more: a sample's Mahalanobis distance from the centre.

    The centre and the covariance come from half of the samples, and the distances from the other half.
    Otherwise new samples would always seem farther.
    """

    centre: Array
    scale: Array
    whitening: Array
    edges: Array  # a column for each value
    shares: Array  # of the samples that are below each edge
    counts: Array  # of the samples behind each column

    @classmethod
    def of(cls, values: Array) -> Self:
        """Profile at least four rows, which come in random order."""
        values = values.astype(np.float64)
        fitted, held = values[::2], values[1::2]
        centre, spread = fitted.mean(axis=0), fitted.std(axis=0) * (np.ptp(fitted, axis=0) > 0)
        scale = np.where(spread > 0, spread, 1)
        sizes, axes = np.linalg.eigh(_shrunk_covariance(projected((fitted - centre) / scale)))
        blank = cls(centre, scale, axes / np.sqrt(sizes.clip(1e-3)), *[np.zeros(0)] * 3)
        parts = [(own, _edges(own)) for own in (values, blank.distances(held)[:, None])]
        shares = np.hstack([counts_below(own, edges) / len(own) for own, edges in parts]).astype(np.float32)
        counts = np.repeat([len(values), len(held)], [values.shape[1], 1])
        return cls(centre, scale, blank.whitening, np.hstack([edges for _, edges in parts]), shares, counts)

    def distances(self, values: Array) -> Array:
        seen = projected(((values - self.centre) / self.scale).clip(-_FARTHEST, _FARTHEST))
        return np.linalg.norm(seen @ self.whitening, axis=1)


class Tally:
    """A tally counts other samples against a profile, a few at a time."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._below, self.count = profile, np.zeros(profile.edges.shape), 0

    def add(self, values: Array) -> Array:
        """Count these samples, and return how unusual each is. 98% of the profile's own are below 1."""
        distances = self._profile.distances(values)
        self._below += counts_below(np.column_stack([values, distances]), self._profile.edges)
        self.count += len(values)
        return distances / self._profile.edges[-1, -1]

    def gaps(self) -> Array:
        """Return each value's Kolmogorov-Smirnov statistic at the edges, negative if the value has fallen."""
        gaps = self._profile.shares - self._below / self.count
        return np.take_along_axis(gaps, np.abs(gaps).argmax(axis=0)[None], 0)[0]

    def chances(self, worth: float = 1, excess: Array | float = 0, freedom: Array | float = 1e9) -> Array:
        """Return the p-values: the chance of gaps this large without a shift.

        A sample that overlaps others is `worth` less than one, and dependent ones have `excess` variance.
        As in Student's t, a large gap is likelier where that is known with few degrees of `freedom`.
        """
        variances = 1 / self.count + 1 / self._profile.counts
        sizes = 1 / np.maximum(variances / worth, variances + excess)
        squares = 4 * np.square(self.gaps()) * sizes
        return scipy.special.kolmogorov(np.sqrt(freedom * np.log1p(squares / freedom)) / 2)

    def unusual_share(self) -> float:
        """Return the share of samples that lie far out, less the share of the profile's own that do."""
        return max(float(self._profile.shares[-1, -1] - self._below[-1, -1] / self.count), 0.0)
