"""The error to expect of a regression on the target, with a 90% interval."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import scipy

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.estimates import GUESS_WORTH, Estimates, inflation
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation
from shiftune_models.tasks.intervals import TAIL, effective_count
from shiftune_models.tasks.one_sided import one_sided_share
from shiftune_models.tasks.regression.labels import NumberLabels
from shiftune_models.tasks.regression.metrics import error_of
from shiftune_models.tasks.regression.prior import error_prior, expected_errors, root_mean_square

_Z = NormalDist().inv_cdf(1 - TAIL)  # A 90% interval reaches so many deviations.
_OF_NORMAL = {1: math.sqrt(2 / math.pi), 2: 1.0}  # a normal variable's error, by the power that it takes
_SPREAD = {1: 1.0, 2: 5.0}  # A loss's variance over its squared mean, for errors with Laplace's tails.
_FLATTERY = 0.5  # in standard errors, of the best of many losses on the same labels
_LIKELY_GROWTH, _WORST_GROWTH = 1.5, 4.0  # of the error, if all of the data has drifted
_ERROR_RANGE = 1.8  # of an error that only the model's own intervals tell


class ErrorEstimates(Estimates):
    labels: NumberLabels

    def guess(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate:
        metric, power = error_of(sample.validation.metric)
        prior = error_prior(outputs, [each.outputs() for each in finalists], sample)
        value = _OF_NORMAL[power] * np.average(prior.errors**power, weights=sample.sizes) ** (1 / power)
        figures = value * self.labels.scale.deviation * np.exp(np.array([0, -_Z, _Z]) * prior.log_deviation)
        return _rounded(metric, *figures, labels=0)

    def figure(self, metric: str, score: float) -> tuple[str, float]:
        return error_of(metric)[0], self.labels.scale.deviation * math.sqrt(max(1 - score, 0))

    def keenness(self, outputs: Array, sample: TargetSample) -> Array:
        """Favour rows with wide intervals or extreme values, where the largest errors are."""
        values = self.outputs.predict(outputs).astype(np.float64)
        return np.square(values - np.median(values)) + np.square(expected_errors(outputs)) + 1e-12

    def sought(self, labels: Array, answers: Array, all_answers: Array, sizes: Array) -> float:
        return one_sided_share(labels, answers, all_answers, sizes)

    def resolution(self, points: Array, sample: TargetSample) -> float:
        return float(-points.sum()) / self.worth(sample)

    def points(self, outputs: Array, predictions: Array, sample: TargetSample) -> Array:
        _, power = error_of(sample.validation.metric)
        return -sample.weights * np.abs(predictions[sample.rows] - sample.truth) ** power

    def measured(self, points: Array, sample: TargetSample) -> Estimate:
        """Return the error on the labels. A few labels miss the largest errors, so tails count as heavy."""
        metric, power = error_of(sample.validation.metric)
        loss, worth = max(float(-points.sum()), 1e-24), effective_count(sample.weights)
        seen = float(np.square(points / loss + sample.weights).sum())
        loss *= math.exp(np.clip(sample.optimism / loss, -1, 1))
        return self._around(metric, loss, seen * inflation(sample), _SPREAD[power] / worth, len(points))

    def from_validation(self, score: float, validation: Validation) -> Estimate:
        metric, power = error_of(validation.metric)
        variance = _SPREAD[power] / validation.worth
        loss = max(1 - score, 0) ** (power / 2) * math.exp(_FLATTERY * math.sqrt(variance))
        return self._around(metric, loss, variance / 2, variance, validation.count)

    def _around(self, metric: str, loss: float, seen: float, usual: float, labels: int) -> Estimate:
        """Return the interval of a mean loss, from its relative variance: as seen, and as is usual.

        The upper end is chi-squared's, which reaches farther, since it is large errors that go unseen.
        """
        freedom = 2 / min(seen + usual, 1)
        factors = np.array(
            [
                1,
                math.exp(-_Z * math.sqrt(seen + usual / 2)),
                freedom / scipy.special.chdtri(freedom, 1 - TAIL),
            ]
        )
        figures = self.labels.scale.deviation * (loss * factors) ** (1 / error_of(metric)[1])
        return _rounded(metric, *figures, labels=labels)

    def after_drift(
        self, before: Estimate | None, certainty_before: float, certainty: Array, moved: float
    ) -> Estimate:
        """Return the error that was expected before, grown by the intervals' width and by the drift."""
        if before and not moved:
            return before
        own = root_mean_square(certainty) / _Z * self.labels.scale.deviation  # Certainty is minus the margin.
        base = before or Estimate("rmse", own, own / _ERROR_RANGE, own * _ERROR_RANGE, 0)
        doubt = max(float(certainty.mean()) / certainty_before, 1) if before else 1
        value, high = base.value * doubt * _LIKELY_GROWTH**moved, base.high * doubt * _WORST_GROWTH**moved
        return _rounded(base.metric, value, base.low, high, labels=0)

    def of_constant(self, sample: TargetSample) -> float:
        """Go by the source's deviation, until labels show the target's."""
        _, power = error_of(sample.validation.metric)
        error, count = _OF_NORMAL[power], len(sample.labels)
        if count > GUESS_WORTH:
            centred = np.abs(sample.truth - sample.weights @ sample.truth) * math.sqrt(count / (count - 1))
            error = float(sample.weights @ centred**power) ** (1 / power)
        return self.labels.scale.deviation * error


def _rounded(metric: str, *figures: float, labels: int) -> Estimate:
    value, low, high = (float(f"{x:.4g}") for x in figures)
    return Estimate(metric, value, low, high, labels)
