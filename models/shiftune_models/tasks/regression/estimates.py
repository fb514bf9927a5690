"""The error to expect of a regression on the target, with a 90% interval."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.estimates import Estimates
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation
from shiftune_models.tasks.regression.labels import NumberLabels
from shiftune_models.tasks.regression.metrics import error_of

_Z = NormalDist().inv_cdf(0.95)  # A 90% interval reaches so many deviations.
_PRIOR_DEVIATION = 0.6  # of the logarithm of the true error, about the expected one
_LIKELY_GROWTH, _WORST_GROWTH = 1.5, 4.0  # of the error, if all of the data has drifted
_ERROR_RANGE = 1.8  # of an error that only the model's own intervals tell


def expected_errors(outputs: Array) -> Array:
    """Return the deviation of each value's error, as its interval implies."""
    return outputs[:, 1].astype(np.float64) / _Z


def root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).mean())


class ErrorEstimates(Estimates):
    labels: NumberLabels

    def from_validation(self, score: float, validation: Validation) -> Estimate:
        value = self.labels.scale.deviation * math.sqrt(1 - score)
        return _around(error_of(validation.metric)[0], value, validation.worth**-0.5, validation.count)

    def on_target(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate:
        """Return the error that the intervals imply, times a factor whose wide prior the labels narrow."""
        expected = expected_errors(outputs)
        log_factor, precision = 0.0, _PRIOR_DEVIATION**-2
        if sample.labels:
            squares = np.square(predictions[sample.rows] - sample.truth) + 1e-12
            # Each label shows the factor as well as a normal error would, or worse if a few errors are large.
            own = 4 * len(squares) / max(float(squares.var() / squares.mean() ** 2), 2)
            seen = math.log(squares.sum() / np.square(expected[sample.rows]).sum()) / 2
            precision = own + 1 / max(_PRIOR_DEVIATION, abs(seen)) ** 2  # Labels far off overrule the prior.
            log_factor = seen * own / precision
        value = math.sqrt(np.average(np.square(expected), weights=sample.sizes)) * math.exp(log_factor)
        return _around("rmse", value * self.labels.scale.deviation, precision**-0.5, len(sample.labels))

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
        return _rounded(base.metric, value, base.low, high, 0)

    def of_constant(self, metric: str, shares: Sequence[float]) -> float:
        """Return a constant answer's error. For a normal variable, the MAE is 0.8 standard deviations."""
        return self.labels.scale.deviation * (0.8 if metric == "mae" else 1)


def _around(metric: str, value: float, log_deviation: float, labels: int) -> Estimate:
    low, high = (value * math.exp(side * _Z * log_deviation) for side in (-1, 1))
    return _rounded(metric, value, low, high, labels)


def _rounded(metric: str, value: float, low: float, high: float, labels: int) -> Estimate:
    return Estimate(metric, float(f"{value:.4g}"), float(f"{low:.4g}"), float(f"{high:.4g}"), labels)
