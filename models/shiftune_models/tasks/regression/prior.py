"""The error to expect of a regression on the target, before any of its labels is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.evidence import TargetSample

_Z = NormalDist().inv_cdf(0.95)  # A 90% interval reaches so many deviations.
_LOG_DEVIATION = 0.6


@dataclass(frozen=True)
class ErrorPrior:
    errors: Array  # the deviation of each row's error, in the labels' deviations
    log_deviation: float  # of the true error, about the one that those imply


def expected_errors(outputs: Array) -> Array:
    """Return the deviation of each value's error, as its interval implies."""
    return outputs[:, 1].astype(np.float64) / _Z


def root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).mean())


def error_prior(outputs: Array, others: Sequence[Array], sample: TargetSample) -> ErrorPrior:
    """`others` are the outputs of the finalists and the baseline."""
    return ErrorPrior(expected_errors(outputs), _LOG_DEVIATION)
