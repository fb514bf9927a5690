"""The validators, by name: each scores a checkpoint, and may rank the finished trials."""

from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

import numpy as np

from shiftune.records import Trial
from shiftune.selection.pool import Pool
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.registry import Registry
from shiftune_models.tasks import TASKS
from shiftune_models.tasks.base import Inference, Task
from shiftune_models.tasks.selector import Evidence
from shiftune_models.validation.measures import dev

_CONSENSUS_WEIGHT = 0.5
_ALIKE = 0.995  # of the predictions


class Validator:
    """It gives the task's own score, and ranks by it. Replace either half: see docs/selection.md."""

    name: ClassVar[str] = ""

    def score(self, evidence: Evidence) -> float:
        """Return a score to maximise. It steers the sampler and stopping, and picks each checkpoint."""
        return evidence.selector.score(evidence)

    def rank(self, pool: Pool) -> list[Trial]:
        """Return the finished trials, the winner first."""
        return pool.trials


class Default(Validator):
    """It ranks the finalists by their score, plus their agreement with each other.

    A trial can please the neighbours by renaming a cluster. The other finalists seldom rename the same.
    """

    name = "default"

    def rank(self, pool: Pool) -> list[Trial]:
        assert pool.domain_shift is not None
        selector = pool.task.selector
        singles = [trial for trial in pool.trials if not trial.members]
        ensembles = [trial for trial in pool.trials if trial.members]
        finalists, rest = singles[: pool.finalist_count], singles[pool.finalist_count :]
        predictions = {trial.number: pool.outputs(trial).predictions for trial in finalists}
        if finalists:
            backing = selector.consensus(list(predictions.values()), pool.domain_shift.neighbours)
            scores = np.array([trial.measures["score"] for trial in finalists]) + _CONSENSUS_WEIGHT * backing
            finalists = _ordered(finalists, scores.tolist())
        if not ensembles:
            return finalists + rest
        # One model is simpler to ship, where it gives the ensemble's answers.
        mixed = max(ensembles, key=lambda trial: trial.number)
        answers = pool.outputs(mixed).predictions
        alike = [x for x in finalists if selector.agreement(predictions[x.number], answers).mean() >= _ALIKE][
            :1
        ]
        return [*alike, mixed, *(x for x in finalists + rest if x not in alike)]


class SourceAccuracy(Validator):
    name = "source_accuracy"

    def score(self, evidence: Evidence) -> float:
        return evidence.source_accuracy


class TaskScore(Validator):
    """It gives one of the published scores that a task has."""

    def __init__(self, measure: Callable[[Inference], float]) -> None:
        self._measure = measure

    def score(self, evidence: Evidence) -> float:
        return self._measure(evidence.target)


class Dev(Validator):
    name = "dev"

    def score(self, evidence: Evidence) -> float:
        losses = evidence.selector.metrics.losses(evidence.source.outputs, evidence.source_labels)
        if evidence.source_weights is not None:
            losses = losses * evidence.source_weights / evidence.source_weights.mean()
        return dev(losses, evidence.source.features, evidence.target.features)


class EnsV(Validator):
    """It ranks by agreement with the mean prediction of all trials."""

    name = "ensv"

    def rank(self, pool: Pool) -> list[Trial]:
        task = pool.task
        votes = task.outputs.predict(task.outputs.average(pool.outputs(x).calibrated for x in pool.trials))
        scores = [task.metrics.primary(pool.outputs(trial).predictions, votes) for trial in pool.trials]
        return _ordered(pool.trials, scores)


class ReverseValidation(Validator):
    """It ranks the finalists by the source accuracy of a model that learns from their target labels."""

    name = "reverse"

    def rank(self, pool: Pool) -> list[Trial]:
        if pool.reverse_accuracies is None:
            return pool.trials
        return _ordered(pool.finalists, pool.reverse_accuracies(pool.finalists))


def _ordered(trials: Sequence[Trial], scores: Sequence[float]) -> list[Trial]:
    """Return the trials with the highest score first. Ties keep their order."""
    return [trials[index] for index in np.argsort(np.negative(scores), kind="stable")]


VALIDATORS = Registry[type[Validator]]("validator", Default, SourceAccuracy, Dev, EnsV, ReverseValidation)

V = TypeVar("V", bound=type[Validator])


def register_validator(kind: V) -> V:
    """Make a validator known by its `name`. Use it as a class decorator.

    >>> @register_validator
    ... class Sure(Validator):
    ...     name = "sure"
    ...
    ...     def score(self, evidence):
    ...         return float(evidence.target.probabilities.max(axis=1).mean())
    """
    if any(kind.name in task.defaults.published_scores for task in TASKS.values()):
        raise InputError(f"Give {kind.__name__} a `name` of its own, such as my_validator.")
    return VALIDATORS.add(kind)


def find_validator(name: str, task: Task | None = None) -> Validator:
    """Return the validator of that name. Without a task, any task's published scores will do."""
    tasks = [type(task)] if task else TASKS.values()
    scores = {key: score for each in tasks for key, score in each.defaults.published_scores.items()}
    if name not in {*VALIDATORS, *scores}:
        error = unknown_name("validator", name, [*VALIDATORS, *scores])
        raise InputError(f"{error} For your own, name its file in the spec's `code`.")
    return TaskScore(scores[name]) if name in scores else VALIDATORS[name]()
