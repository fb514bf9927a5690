"""Views: how each domain's samples are moved so that a model of the source suits the target."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.simple_model import View

MOST_CORRELATED = 2048  # columns
FEATURE_LENGTH = 10.0
_FEWEST_ROWS = 10  # of the target, for statistics of its own
_KEPT_SHARE = 0.7
_SMALL_SHIFT = 0.2
_FAR = 5  # of the source's deviations
_MENDED = 4  # times smaller, in mean square


def are_numbers(samples: Array) -> Array:
    """Return whether each column has more than two values."""
    return ((samples > samples.min(axis=0)) & (samples < samples.max(axis=0))).any(axis=0)


@dataclass(frozen=True)
class Viewer:
    """Every view ends on the source's standardised scale. Flags, such as a category's, stay as they are."""

    source: Array
    target: Array
    are_features: bool  # Of a backbone's features only the direction counts. Scaling each blows up rare ones.
    size: float = 1  # This scales each column, since many small ones take a penalty as a few large ones do.

    @cached_property
    def _are_numbers(self) -> Array:
        return are_numbers(self.source)

    def _moments(self, samples: Array, weights: Array | None = None) -> tuple[Array, Array]:
        mean = np.average(samples, axis=0, weights=np.ones(len(samples)) if weights is None else weights)
        variance = np.average(np.square(samples - mean), axis=0, weights=weights)
        return mean, np.sqrt(np.full_like(variance, variance.mean()) if self.are_features else variance)

    @cached_property
    def plain(self) -> View:
        mean, deviation = self._moments(self.source)
        moved = self._are_numbers | self.are_features
        # A column of two values becomes a flag, in whatever unit it came. One of one value says nothing.
        low = self.source.min(axis=0).astype(np.float64)
        spread = np.where(moved, deviation, self.source.max(axis=0) - low)
        scale = self.size * (spread > 0) / np.where(spread > 0, spread, 1)
        length = np.array([FEATURE_LENGTH]) if self.are_features else None
        return View(np.where(moved, mean, low), scale, length=length)

    def standardised(self, weights: Array | None = None) -> View:
        """The target gets the mean and deviation that the source has under these weights."""
        (ours, our_spread), (theirs, spread) = self._moments(self.source, weights), self._moments(self.target)
        # A column that is constant in the target holds one setting there, and says nothing of an offset.
        varies = (self.target.min(axis=0) < self.target.max(axis=0)) & (our_spread > 0)
        moved = self._are_numbers & varies & (len(self.target) >= _FEWEST_ROWS)
        ratio = np.where(moved, our_spread, 1) / np.where(moved, spread, 1)
        centre = np.where(moved, theirs + (self.plain.centre - ours) / ratio, self.plain.centre)
        return replace(self.plain, centre=centre, scale=self.plain.scale * ratio)

    def coral(self) -> View:
        """The target also gets the source's correlations: x (Ct + I)^-1/2 (Cs + I)^1/2 (Sun et al., 2016)."""
        view = self.standardised()
        numbers = np.flatnonzero(self._are_numbers)
        if len(numbers) < 2 or len(view.centre) > MOST_CORRELATED or len(self.target) < _FEWEST_ROWS:
            return view

        def power(own: View, samples: Array, exponent: float) -> Array:
            seen = replace(own, length=None)(samples)[:, numbers]
            values, vectors = np.linalg.eigh(np.cov(seen.T) + np.eye(len(numbers)))
            return (vectors * values**exponent) @ vectors.T

        matrix = np.eye(len(view.centre), dtype=np.float32)
        whitening = power(view, self.target, -0.5)
        matrix[np.ix_(numbers, numbers)] = whitening @ power(self.plain, self.source, 0.5)
        return replace(view, matrix=matrix)

    def adjusted(self) -> View:
        """Remove the effect of conditions that were held still in the source, and vary in the target.

        The target shows what they do to the other columns, linearly. A column that is still far off the
        source's scale after that gets the source's mean.
        """
        is_held = (np.ptp(self.source, axis=0) == 0) & (np.ptp(self.target, axis=0) > 0)
        has_rows = len(self.target) >= 5 * is_held.sum() + _FEWEST_ROWS
        if not is_held.any() or len(is_held) > MOST_CORRELATED or not has_rows:
            return self.plain
        scale = self.plain.scale.copy()
        scale[is_held] = 1 / self.target[:, is_held].std(axis=0, dtype=np.float64)
        seen = (self.target - self.plain.centre) * scale
        conditions, others = seen[:, is_held], seen[:, ~is_held]
        centred = conditions - conditions.mean(axis=0)
        effects = np.linalg.lstsq(centred, others - others.mean(axis=0), rcond=1e-6)[0]
        before, after = (np.square(x).mean(axis=0) for x in (others, others - conditions @ effects))
        is_mended = after < before / _MENDED
        if not is_mended.any():
            return self.plain
        is_read = ~is_held
        is_read[~is_held] = np.where(is_mended, after, before) < _FAR**2
        matrix = np.eye(len(is_held))
        matrix[np.ix_(is_held, ~is_held)] = -effects * is_mended
        return replace(self.plain, scale=scale, matrix=matrix * is_read)

    def leading(self, count: int) -> View:
        """Keep only the first columns."""
        view = replace(self, are_features=False).plain
        return replace(view, scale=view.scale * (np.arange(len(view.scale)) < count))

    def importance_weights(self) -> Array:
        """Return the root of how much likelier each source row is in the target, within bounds."""
        from sklearn.linear_model import LogisticRegression  # slow to import

        source, target = self.plain(self.source), self.plain(self.target).clip(-10, 10)
        domains = np.repeat([0, 1], [len(source), len(target)])
        probe = LogisticRegression(C=0.1, class_weight="balanced").fit(np.vstack([source, target]), domains)
        odds = np.exp(0.5 * probe.decision_function(source).clip(-10, 10))
        weights = (odds / odds.mean()).clip(0.1, 5)
        return weights / weights.mean()

    def invariant(self, inputs: Iterable[slice]) -> View:
        """Drop the inputs that differ most between the domains, up to 30% of them."""
        from scipy.stats import ks_2samp  # slow to import

        parts = list(inputs) or [slice(n, n + 1) for n in range(self.source.shape[1])]
        distances = ks_2samp(self.source, self.target, axis=0, method="asymp").statistic
        # Over a category's flags, this is the total variation.
        shifts = [
            max(distances[x].max(), distances[x].sum() / 2 * ~self._are_numbers[x].any()) for x in parts
        ]
        scale = self.plain.scale.copy()
        most = max(float(np.quantile(shifts, _KEPT_SHARE)), _SMALL_SHIFT)
        for part, shift in zip(parts, shifts, strict=True):
            scale[part] *= shift <= most
        return replace(self.plain, scale=scale)
