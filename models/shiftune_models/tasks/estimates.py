"""What to expect of a model on the target. These estimates suit any task whose scores run from 0 to 1.

With labels, the estimate is the metric on them, each weighed by how much of the target it stands for. So it
holds however wrong the guess without labels was.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation
from shiftune_models.tasks.intervals import effective_count, wilson
from shiftune_models.tasks.parts import Labels, Metrics, OutputFormat

GUESS_WORTH = 2  # The guess without labels counts as so many labels.
_FLATTERY = 0.5  # of the way to the interval's lower end, for the best of many scores on the same labels


@dataclass(frozen=True)
class Estimates:
    """These general estimates need target labels, and give None without them."""

    labels: Labels
    outputs: OutputFormat
    metrics: Metrics

    def guess(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate | None:
        """Return what to expect without any label."""
        return None

    def keenness(self, outputs: Array, sample: TargetSample) -> Array:
        """Return how much each row's label is wanted, as a positive number."""
        return np.ones(len(outputs))

    def weights(self, sample: TargetSample) -> Array:
        """Return how much each label counts in the served metric. They sum to 1."""
        if sample.validation.metric not in self.metrics.balanced:
            return sample.weights
        strata = self.labels.stratify(sample.truth)
        return sample.weights / np.bincount(strata, sample.weights)[strata] / len(np.unique(strata))

    def points(self, outputs: Array, predictions: Array, sample: TargetSample) -> Array:
        """Return each label's part of the score in the served metric. Higher is better."""
        return self.weights(sample) * self.metrics.sample_scores(predictions[sample.rows], sample.truth)

    def measured(self, points: Array, sample: TargetSample, guess: Estimate | None = None) -> Estimate:
        """Return what the points show: Wilson's interval, on as many labels as they are worth."""
        metric, worth = sample.validation.metric, effective_count(self.weights(sample))
        if metric in self.metrics.balanced:
            seen = len(np.unique(self.labels.stratify(sample.truth)))
            # Of a stratum without a label, no more is known than one label would show.
            every = max(len(self.labels.strata), seen)
            worth = min(worth, every**2 / (seen**2 / worth + every - seen))
        value = float(np.clip(points.sum() - sample.optimism, 0, 1))
        if guess:
            value += (guess.value - value) * GUESS_WORTH / (effective_count(sample.weights) + GUESS_WORTH)
        return _around(metric, value, worth, len(points))

    def from_validation(self, score: float, validation: Validation) -> Estimate:
        """Return what to expect of a trial whose score on these labels was the best of many."""
        seen = min(max(score, 0), 1)
        value = seen - _FLATTERY * (seen - wilson(seen, validation.worth)[0])
        return _around(validation.metric, value, validation.worth, validation.count)

    def on_target(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate | None:
        """Return the estimate of a model that gives these outputs, and these predictions under its rule."""
        scored = slice(len(sample.sizes))  # Labelled rows outside the scoring sample follow it.
        guess = self.guess(outputs[scored], predictions[scored], finalists, sample)
        if not sample.labels:
            return guess
        found = self.measured(self.points(outputs, predictions, sample), sample, guess)
        if not sample.unlike:
            return found
        # Labels say nothing of the part of the target that is unlike them.
        guess = guess or replace(found, low=0, high=1)
        value = found.value + sample.unlike * (guess.value - found.value)
        low, high = min(found.low, guess.low), max(found.high, guess.high)
        return replace(found, value=float(f"{value:.4g}"), low=low, high=high)

    def after_drift(
        self, before: Estimate | None, certainty_before: float, certainty: Array, moved: float
    ) -> Estimate | None:
        """Return what to expect on new data, of which the share `moved` is unlike the target."""
        return None if moved else before

    def of_constant(self, sample: TargetSample) -> float:
        """Return the figure of a model that always gives the same answer."""
        return 0.0


def _around(metric: str, value: float, worth: float, labels: int) -> Estimate:
    low, high = wilson(value, worth)
    return rounded(metric, value, low, high, labels)


def rounded(metric: str, value: float, low: float, high: float, labels: int) -> Estimate:
    return Estimate(metric, round(float(value), 4), round(float(low), 4), round(float(high), 4), labels)
