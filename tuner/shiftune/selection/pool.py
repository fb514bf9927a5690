"""The finished trials of a search, as a final ranking and the verdict see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shiftune.records import Trial
from shiftune.selection.outputs import TrialOutputs
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.evidence import DomainShift


@dataclass(frozen=True)
class Pool:
    """The finished trials of a search. It holds no target label."""

    trials: list[Trial]  # those that may win, the best score first
    baselines: list[Trial]  # the baseline, and then its runs on further seeds
    outputs: Callable[[Trial], TrialOutputs]
    finalist_count: int
    domain_shift: DomainShift | None  # None if labels were given to choose with
    validation_count: int  # of the target labels that the user gave to choose with
    # It trains each trial again, from its own target labels back to the source. None after an interruption.
    reverse_accuracies: Callable[[Sequence[Trial]], list[float]] | None
    effective_count: float  # what the validation labels are worth, for the metric
    task: Task
    metric: str = "accuracy"  # that the validation labels score by

    @property
    def finalists(self) -> list[Trial]:
        return self.trials[: self.finalist_count]
