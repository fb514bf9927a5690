"""The error to expect of a regression on the target, before any of its labels is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.evidence import TargetSample

_Z = NormalDist().inv_cdf(0.95)  # A 90% interval reaches so many deviations.
# These describe the true error over the foreseen one. benchmarks/regression.py checks them.
GROWTH, LOG_DEVIATION = 1.3, 0.55
_MOVE_SHARE = 0.5  # of the predicted move of the labels' mean, by which that may be off


@dataclass(frozen=True)
class ErrorPrior:
    errors: Array  # the deviation of each row's error, in the labels' deviations
    log_deviation: float  # of the true error, about the one that those imply


def expected_errors(outputs: Array) -> Array:
    """Return the deviation of each value's error, as its interval implies."""
    return outputs[:, 1].astype(np.float64) / _Z


def root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).mean())


def foreseen_error(on_source: float, values: Array, rivals: Sequence[tuple[Array, float]]) -> float:
    """Return the error that a search can see, from that on the source and from the rivals' predictions.

    Each rival has a weight. No search sees the part of a label's shift that leaves the inputs alone.
    """
    spread = sum(weight * np.square(theirs - values).mean() for theirs, weight in rivals)
    return math.sqrt(on_source**2 + spread + (_MOVE_SHARE * values.mean()) ** 2)


def error_prior(outputs: Array, others: Sequence[Array], sample: TargetSample) -> ErrorPrior:
    """`others` are the finalists' and the baseline's outputs. Any other model adds its distance from them."""
    if "error" not in sample.grounds:  # It has no reference, so only its own intervals tell.
        return ErrorPrior(expected_errors(outputs), LOG_DEVIATION)
    apart = min((root_mean_square(outputs[:, 0] - x[: len(outputs), 0]) for x in others), default=0)
    error = math.hypot(GROWTH * sample.grounds["error"], apart)
    return ErrorPrior(np.full(len(outputs), error), LOG_DEVIATION)
