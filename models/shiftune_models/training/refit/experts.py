"""Three ways to learn a few target labels, whose mistakes differ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.correction import Experts, Points, Waves
from shiftune_models.inference.forest import ForestHead
from shiftune_models.inference.simple_model import LinearHead
from shiftune_models.training.simple.heads import Rows, fit_forest

_MOST_KERNEL_ROWS = 1500  # Its time grows with their cube.
_AMPLITUDES = np.array([0.2, 1, 5, 25, 125])  # of what is systematic in the residuals, over their noise
_LEAST_SQUARES = 0.1  # Without it, a few residuals of 0 would be infinitely likely.
_LABEL_WEIGHT = 5.0  # beside a guessed one's
_SHRINKAGE = 0.3
_SOFTENING = 3.0  # Real classes are no Gaussians, so a discriminant is too sure.
_MOST_TRIED_COLUMNS = 32  # at a regression's split


@dataclass(frozen=True)
class Evidence:
    """All that the experts learn from. Each fit takes some of the labelled rows, so that folds share work."""

    labelled: Points
    labels: Array
    numbers: Array  # the labels again, in the form of the members' answers
    weights: Array
    unlabelled: Points
    source: Rows | None
    waves: Waves
    seed: int

    def fit(self, rows: Array, trees: int) -> tuple[Experts, Array]:
        """Return the experts of these labelled rows, and the kernel's answers for the unlabelled ones."""
        residuals = self._kernel(rows[rows < _MOST_KERNEL_ROWS])
        guesses = self.unlabelled.means + self._unlabelled_waves @ residuals.coefficients
        discriminant = None
        if self.numbers.shape[1] > 1 and self.labels.ndim == 1:  # Only classes exclude each other.
            guesses = _normalised(guesses.clip(1e-3 / guesses.shape[1]))
            discriminant = self._discriminant(rows, guesses)
        return Experts(residuals, self._forest(rows, trees), discriminant), guesses

    @cached_property
    def _unlabelled_waves(self) -> Array:
        return self.waves(self.unlabelled)

    @cached_property
    def _labelled_waves(self) -> Array:
        return self.waves(self.labelled[:_MOST_KERNEL_ROWS]).astype(np.float64)

    def _kernel(self, rows: Array) -> LinearHead:
        """Return the mean of a Gaussian process on the residuals (Rasmussen and Williams, 2006).

        Amplitudes count by their marginal likelihood, so residuals that look like noise change little. All
        columns tell of the same mistakes, so together they count as one.
        """
        roots = np.sqrt(self.weights[rows])[:, None]
        waves = self._labelled_waves[rows] * roots
        values, vectors = np.linalg.eigh(waves @ waves.T)
        residuals = vectors.T @ ((self.numbers[rows] - self.labelled.means[rows]) * roots)
        variances = _AMPLITUDES[:, None] * values + 1
        squares = (1 / variances) @ np.square(residuals).sum(axis=1) + _LEAST_SQUARES
        logs = -(np.log(variances).sum(axis=1) + len(rows) * np.log(squares)) / 2
        gains = np.average(_AMPLITUDES[:, None] / variances, axis=0, weights=np.exp(logs - logs.max()))
        coefficients = waves.T @ (vectors @ (gains[:, None] * residuals))
        return LinearHead(coefficients.astype(np.float32), np.zeros(residuals.shape[1]))

    def _discriminant(self, rows: Array, guesses: Array) -> LinearHead:
        """Return linear discriminant analysis of the labels and the guesses, with equal class shares.

        The unlabelled samples show where each class lies and what varies within it, as a few labels cannot.
        """
        placed = np.vstack([self.unlabelled.placed, self.labelled.placed[rows]]).astype(np.float64)
        given = _LABEL_WEIGHT * self.numbers[rows] * self.weights[rows, None]
        members = np.vstack([_normalised(np.square(guesses)), given])
        sizes = members.sum(axis=0)
        centres = members.T @ placed / sizes[:, None]
        spread = ((placed.T * members.sum(axis=1)) @ placed - (centres.T * sizes) @ centres) / sizes.sum()
        spread += max(_SHRINKAGE * spread.diagonal().mean(), 1e-6) * np.eye(len(spread))
        directions = np.linalg.solve(spread, centres.T) / _SOFTENING
        return LinearHead(directions, -(centres.T * directions).sum(axis=0) / 2)

    def _forest(self, rows: Array, trees: int) -> ForestHead:
        """Return extra trees of the labels and the source, which weigh the same.

        The source's rows get an answer below any of the members', so that a split can part the domains.
        """
        # With rounded answers, no split parts two that differ only from one runtime to another.
        means = self.labelled.means[rows].round(2)
        known = Rows(np.hstack([self.labelled.seen[rows], means]), self.labels[rows], self.weights[rows])
        if self.source:
            source, others = self.source, self.unlabelled.means
            marks = np.full((len(source.labels), means.shape[1]), others.min() - np.ptp(others) - 1)
            share = min(known.weights.sum() / source.weights.sum(), 1) or 1
            known += Rows(np.hstack([source.seen, marks]), source.labels, source.weights * share)
        width = self.numbers.shape[1]
        tried = None if width > 1 else min(0.5, _MOST_TRIED_COLUMNS / known.seen.shape[1])
        return fit_forest(known, width, self.seed, trees, column_share=tried)


def _normalised(values: Array) -> Array:
    return values / values.sum(axis=1, keepdims=True)
