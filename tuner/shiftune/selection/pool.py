"""The finished trials of a search, as a final ranking and the verdict see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from shiftune.records import Trial
from shiftune.selection.outputs import TrialOutputs
from shiftune_models.arrays import Array
from shiftune_models.validation.survey import Survey

ReverseAccuracies = Callable[[Sequence[Trial]], list[float]]


@dataclass(frozen=True)
class Pool:
    """It holds no target label."""

    trials: list[Trial]  # those that may win, the best score first
    baselines: list[Trial]  # the baseline, and then its runs on further seeds
    outputs: Callable[[Trial], TrialOutputs]
    finalist_count: int
    survey: Survey | None  # None if labels were given to choose with
    validation_count: int = 0  # of the target labels that the user gave to choose with
    # Trains each trial again, from its own target labels back to the source. None after an interruption.
    reverse_accuracies: ReverseAccuracies | None = None
    effective_count: float = 0  # what the validation labels are worth, for the metric
    has_classes: bool = True
    metric: str = "accuracy"  # that the validation labels score by

    @property
    def finalists(self) -> list[Trial]:
        return self.trials[: self.finalist_count]

    def mean_probabilities(self, trials: Sequence[Trial]) -> Array:
        return sum((self.outputs(trial).probabilities for trial in trials), np.zeros(1)) / len(trials)


def ordered(trials: Sequence[Trial], scores: Sequence[float]) -> list[Trial]:
    """The highest first. Ties keep their order."""
    return [trials[index] for index in np.argsort(np.negative(scores), kind="stable")]
