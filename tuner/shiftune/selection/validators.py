"""The validators, by name: each scores a checkpoint, and may rank the finished trials."""

from collections.abc import Callable
from typing import ClassVar, TypeVar

import numpy as np

from shiftune.records import Trial
from shiftune.selection.pool import Pool, ordered
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.registry import Registry
from shiftune_models.tasks import TASKS
from shiftune_models.tasks.base import Inference, Task
from shiftune_models.tasks.strata import entropy
from shiftune_models.validation.measures import consensus, dev
from shiftune_models.validation.regression import regression_score
from shiftune_models.validation.scoring import Evidence

_SOURCE_WEIGHT, _SPREAD_WEIGHT, _STATED_WEIGHT, _CONSENSUS_WEIGHT = 0.5, 0.2, 0.5, 0.5
_NAMES_WEIGHT, _ALIKE = 0.5, 0.995


class Validator:
    """The default score, and trials in its order. Replace either half: docs/selection.md has an example."""

    name: ClassVar[str] = ""

    def score(self, evidence: Evidence) -> float:
        """Higher is better. It steers the sampler and stopping, and picks each trial's checkpoint."""
        task, survey = evidence.task, evidence.survey
        if not task.has_classes:
            return regression_score(evidence)
        predictions = task.predict(evidence.target.probabilities)
        agreement, found = task.agreement(predictions, survey.neighbours), task.shares(predictions)
        # Merging two strata would please the neighbours, so the shares have to push back.
        if survey.stated_shares is None:  # spreading wider than the source earns nothing
            spread = min(float(entropy(found) / entropy(survey.source_shares)), 1.0)
            shares = survey.trust * _SPREAD_WEIGHT * spread
        else:  # 1 minus the total variation distance
            shares = _STATED_WEIGHT * float(np.minimum(found, survey.stated_shares).sum())
        score = survey.trust * agreement + _SOURCE_WEIGHT * evidence.source_accuracy + shares
        if survey.by_name is not None:  # they owe nothing to the source, so they see a misnamed cluster
            score += _NAMES_WEIGHT * float(survey.by_name[np.arange(len(predictions)), predictions].mean())
        return score

    def rank(self, pool: Pool) -> list[Trial]:
        """The finished trials, the winner first."""
        return pool.trials


class Default(Validator):
    """A trial can please the neighbours by renaming a cluster. The other finalists seldom rename the same."""

    name = "default"

    def rank(self, pool: Pool) -> list[Trial]:
        assert pool.survey is not None
        singles = [trial for trial in pool.trials if not trial.members]
        finalists, rest = singles[: pool.finalist_count], singles[pool.finalist_count :]
        if finalists:
            strata = np.stack([pool.outputs(trial).strata for trial in finalists])
            scores = np.array([trial.measures["score"] for trial in finalists], float)
            scores += _CONSENSUS_WEIGHT * consensus(strata, pool.survey.neighbours)
            finalists = ordered(finalists, scores.tolist())
        if not (mixed := max((x for x in pool.trials if x.members), key=lambda x: x.number, default=None)):
            return finalists + rest
        # One model is simpler to ship, where it gives the ensemble's answers.
        answers = pool.outputs(mixed).strata
        alike = [x for x in finalists if (pool.outputs(x).strata == answers).mean() >= _ALIKE][:1]
        return [*alike, mixed, *(x for x in finalists + rest if x not in alike)]


class SourceAccuracy(Validator):
    name = "source_accuracy"

    def score(self, evidence: Evidence) -> float:
        return evidence.source_accuracy


class TaskScore(Validator):
    """One of the published scores that a task has."""

    def __init__(self, measure: Callable[[Inference], float]) -> None:
        self._measure = measure

    def score(self, evidence: Evidence) -> float:
        return self._measure(evidence.target)


class Dev(Validator):
    name = "dev"

    def score(self, evidence: Evidence) -> float:
        losses = evidence.task.log_losses(evidence.source.probabilities, evidence.source_labels)
        if evidence.source_weights is not None:
            losses = losses * evidence.source_weights / evidence.source_weights.mean()
        return dev(losses, evidence.source.features, evidence.target.features)


class EnsV(Validator):
    """Agreement with the mean prediction of all trials."""

    name = "ensv"

    def rank(self, pool: Pool) -> list[Trial]:
        task = pool.outputs(pool.trials[0]).task
        votes = task.predict(pool.mean_probabilities(pool.trials))
        return ordered(pool.trials, [task.accuracy(pool.outputs(x).predictions, votes) for x in pool.trials])


class ReverseValidation(Validator):
    """The finalists, by the source accuracy of a model that learns from their target labels."""

    name = "reverse"

    def rank(self, pool: Pool) -> list[Trial]:
        if pool.reverse_accuracies is None:
            return pool.trials
        return ordered(pool.finalists, pool.reverse_accuracies(pool.finalists))


VALIDATORS = Registry[type[Validator]]("validator", Default, SourceAccuracy, Dev, EnsV, ReverseValidation)

V = TypeVar("V", bound=type[Validator])


def register_validator(kind: V) -> V:
    """A class decorator that makes a validator known by its `name`.

    >>> @register_validator
    ... class Sure(Validator):
    ...     name = "sure"
    ...
    ...     def score(self, evidence):
    ...         return float(evidence.target.probabilities.max(axis=1).mean())
    """
    if any(kind.name in task.label_free_scores for task in TASKS.values()):
        raise InputError(f"Give {kind.__name__} a `name` of its own, such as my_validator.")
    return VALIDATORS.add(kind)


def find_validator(name: str, task: Task | None = None) -> Validator:
    """Without a task, any task's scores will do."""
    tasks = [type(task)] if task else TASKS.values()
    scores = {key: score for each in tasks for key, score in each.label_free_scores.items()}
    if name not in {*VALIDATORS, *scores}:
        error = unknown_name("validator", name, [*VALIDATORS, *scores])
        raise InputError(f"{error} For your own, name its file in the spec's `code`.")
    return TaskScore(scores[name]) if name in scores else VALIDATORS[name]()
