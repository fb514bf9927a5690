"""What to expect of a model on the target. These estimates suit any task whose scores run from 0 to 1.

With labels, the estimate is the metric on them, each weighed by how much of the target it stands for. So it
holds however wrong the guess without labels was.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation
from shiftune_models.tasks.intervals import effective_count, placements, wilson
from shiftune_models.tasks.parts import Labels, Metrics, OutputFormat

GUESS_WORTH = 2  # The guess without labels counts as so many labels.
_FEWEST_ALONE = 5  # Fewer labels do not narrow the guess's interval.
_CROSS_FITTED = 1.5  # Out-of-fold errors vary this much more, since the folds' models share their labels.
_RIDGE = 0.5  # It shrinks a helper's slope as six labels that showed none would.


@dataclass(frozen=True)
class Estimates:
    """These general estimates need target labels, and give None without them."""

    labels: Labels
    outputs: OutputFormat
    metrics: Metrics
    # The best of many scores on the same labels is too high by this share of the way to the lower end.
    flattery: ClassVar[float] = 0.6

    def guess(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate | None:
        """Return what to expect without any label."""
        return None

    def figure(self, metric: str, score: float) -> tuple[str, float]:
        """Return the name and the value by which users know this score of `Metrics.score`."""
        return metric, score

    def keenness(self, outputs: Array, sample: TargetSample) -> Array:
        """Return how much each row's label is wanted, as a positive number."""
        return np.ones(len(outputs))

    def sought(self, labels: Array, answers: Array, all_answers: Array, sizes: Array) -> float:
        """Return the share of the target that labels miss if they were sought for their values, or else 0.

        The `answers` are one model's, for their rows and for all of the scoring sample.
        """
        return 0.0

    def weights(self, sample: TargetSample) -> Array:
        """Return how much each label counts in the served metric. They sum to 1."""
        if sample.validation.metric not in self.metrics.balanced:
            return sample.weights
        strata = self.labels.stratify(sample.truth)
        return sample.weights / np.bincount(strata, sample.weights)[strata] / len(np.unique(strata))

    def worth(self, sample: TargetSample) -> float:
        """Return how many labels of equal weight would show the served metric as exactly."""
        worth = effective_count(self.weights(sample))
        if sample.validation.metric not in self.metrics.balanced:
            return worth
        # Of a stratum without a label, no more is known than one label would show.
        seen = len(np.unique(self.labels.stratify(sample.truth)))
        every = max(len(self.labels.strata), seen)
        return min(worth, every**2 / (seen**2 / worth + every - seen))

    def resolution(self, points: Array, sample: TargetSample) -> float:
        """Return by how much one label more could move the sum of these points."""
        return 1 / self.worth(sample)

    def points(self, outputs: Array, predictions: Array, sample: TargetSample) -> Array:
        """Return each label's part of the score in the served metric. Higher is better."""
        return self.weights(sample) * self.metrics.sample_scores(predictions[sample.rows], sample.truth)

    def measured(self, points: Array, sample: TargetSample) -> Estimate:
        """Return what the points show: Wilson's interval, on as many labels as they are worth."""
        value = float(np.clip(points.sum() - sample.optimism, 0, 1))
        worth = self.worth(sample) / inflation(sample)
        # Near 1, Wilson's upper end holds too seldom, so it gets half a label more.
        low, high = wilson(value, worth)[0], wilson(min(value + 0.5 / worth, 1), worth)[1]
        return rounded(sample.validation.metric, value, low, high, len(points))

    def from_validation(self, score: float, validation: Validation) -> Estimate:
        """Return what to expect of a trial whose score on these labels was the best of many."""
        seen = min(max(score, 0), 1)
        low, high = wilson(seen, validation.worth)
        value = seen - self.flattery * (seen - low)
        return rounded(validation.metric, value, wilson(value, validation.worth)[0], high, validation.count)

    def on_target(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate | None:
        """Return the estimate of a model that gives these outputs, and these predictions under its rule."""
        scored = slice(len(sample.sizes))  # Labelled rows outside the scoring sample follow it.
        guess = self.guess(outputs[scored], predictions[scored], finalists, sample)
        if not sample.labels:
            return guess
        points = self.points(outputs, predictions, sample)
        effects = points - points.sum() * self.weights(sample)
        easier = _easier_by(effects, [self.outputs.certainty(outputs), sample.isolation], sample)
        found = self.measured(points, replace(sample, optimism=sample.optimism + easier))
        if guess is None:
            return replace(found, low=0, high=1) if sample.unlike else found
        if sample.unlike or len(points) < _FEWEST_ALONE:
            found = replace(found, low=min(found.low, guess.low), high=max(found.high, guess.high))
        # The guess steadies the value as far as the labels allow, and speaks for rows that are unlike them.
        share = max(sample.unlike, GUESS_WORTH / (len(points) + GUESS_WORTH))
        value = found.value + share * (np.clip(guess.value, found.low, found.high) - found.value)
        return replace(found, value=float(f"{value:.4g}"))

    def after_drift(
        self, before: Estimate | None, certainty_before: float, certainty: Array, moved: float
    ) -> Estimate | None:
        """Return what to expect on new data, of which the share `moved` is unlike the target."""
        return None if moved else before

    def of_constant(self, sample: TargetSample) -> float:
        """Return the figure of a model that always gives the same answer."""
        return 0.0


def inflation(sample: TargetSample) -> float:
    """Return the factor on the labels' variance. The rows without a label are only a sample too."""
    rest = max(1 - len(sample.labels) / sample.sizes.sum(), 0.5)
    return (_CROSS_FITTED if sample.is_learnt else 1) / rest


def _easier_by(effects: Array, helpers: Sequence[Array | None], sample: TargetSample) -> float:
    """Return how much easier the labelled rows are than the others, by what is known of every row.

    This is the regression estimator of surveys, on the helpers' ranks. A helper that tells nothing drops out.
    """
    rest = np.where(np.isin(np.arange(len(sample.sizes)), sample.rows), 0, sample.sizes)
    if rest.sum() < len(effects):
        return 0.0
    known = np.column_stack(
        [placements(x[sample.rows], x[: len(rest)], rest) for x in helpers if x is not None]
    )
    centred = known - sample.weights @ known
    spread = centred.T * sample.weights @ centred + _RIDGE / len(effects) * np.eye(known.shape[1])
    return float(np.linalg.solve(spread, centred.T @ effects) @ (sample.weights @ known - 0.5))


def rounded(metric: str, value: float, low: float, high: float, labels: int) -> Estimate:
    return Estimate(metric, round(float(value), 4), round(float(low), 4), round(float(high), 4), labels)
