"""The validators, by name: each scores a checkpoint, and may rank the finished trials."""

import math
from typing import ClassVar, TypeVar

import numpy as np

from shiftune.records import Trial
from shiftune.selection.pool import Pool, ordered
from shiftune_models import validators as measures
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.scoring import Evidence

_SOURCE_WEIGHT, _SPREAD_WEIGHT, _STATED_WEIGHT, _CONSENSUS_WEIGHT = 0.5, 0.2, 0.5, 0.5


class Validator:
    """The default score, and trials in its order. Replace either half: docs/selection.md has an example."""

    name: ClassVar[str] = ""

    def score(self, evidence: Evidence) -> float:
        """Higher is better. It steers the sampler and stopping, and picks each trial's checkpoint."""
        probabilities, survey = evidence.target.probabilities, evidence.survey
        # Merging two classes would please the neighbours, so the shares have to push back.
        if survey.class_shares is None:
            shares = _SPREAD_WEIGHT * measures.spread(probabilities, survey.source_shares)
        else:
            shares = _STATED_WEIGHT * measures.share_overlap(probabilities, survey.class_shares)
        agreement = measures.neighbour_agreement(probabilities, survey.neighbours)
        return agreement + _SOURCE_WEIGHT * evidence.source_accuracy + shares

    def rank(self, pool: Pool) -> list[Trial]:
        """The finished trials, the winner first."""
        return pool.trials


class Default(Validator):
    """A trial can please the neighbours by renaming a cluster. The other finalists seldom rename the same."""

    name = "default"

    def rank(self, pool: Pool) -> list[Trial]:
        assert pool.survey is not None
        predictions = np.stack([pool.outputs(trial).predictions for trial in pool.finalists])
        scores = np.array([trial.measures["score"] for trial in pool.finalists])
        merits = scores + _CONSENSUS_WEIGHT * measures.consensus(predictions, pool.survey.neighbours)
        return ordered(pool.finalists, merits.tolist()) + pool.trials[len(merits) :]


class SourceAccuracy(Validator):
    name = "source_accuracy"

    def score(self, evidence: Evidence) -> float:
        return evidence.source_accuracy


class Entropy(Validator):
    name = "entropy"

    def score(self, evidence: Evidence) -> float:
        probabilities = evidence.target.probabilities
        return -float(measures.entropy(probabilities).mean()) / math.log(probabilities.shape[1])


class InfoMax(Validator):
    name = "infomax"

    def score(self, evidence: Evidence) -> float:
        return measures.infomax(evidence.target.probabilities)


class Bnm(Validator):
    name = "bnm"

    def score(self, evidence: Evidence) -> float:
        return measures.bnm(evidence.target.probabilities)


class Ami(Validator):
    name = "ami"

    def score(self, evidence: Evidence) -> float:
        return measures.ami(evidence.target.probabilities, evidence.target.features)


class VMeasure(Validator):
    name = "v_measure"

    def score(self, evidence: Evidence) -> float:
        return measures.v_measure(evidence.target.probabilities, evidence.target.features)


class Snd(Validator):
    name = "snd"

    def score(self, evidence: Evidence) -> float:
        return measures.snd(evidence.target.probabilities)


class Dev(Validator):
    name = "dev"

    def score(self, evidence: Evidence) -> float:
        losses = measures.log_losses(evidence.source.probabilities, evidence.source_labels)
        return measures.dev(losses, evidence.source.features, evidence.target.features)


class EnsV(Validator):
    """Agreement with the mean prediction of all trials."""

    name = "ensv"

    def rank(self, pool: Pool) -> list[Trial]:
        votes = pool.mean_probabilities(pool.trials).argmax(axis=1)
        return ordered(
            pool.trials, [(pool.outputs(trial).predictions == votes).mean() for trial in pool.trials]
        )


class Reverse(Validator):
    """The finalists, by the source accuracy of a model that learns from their target labels."""

    name = "reverse"

    def rank(self, pool: Pool) -> list[Trial]:
        if pool.reverse_accuracies is None:
            return pool.trials
        return ordered(pool.finalists, pool.reverse_accuracies(pool.finalists))


_BUILT_IN: dict[str, type[Validator]] = {
    kind.name: kind
    for kind in (Default, SourceAccuracy, Entropy, InfoMax, Bnm, Ami, VMeasure, Snd, Dev, EnsV, Reverse)
}
VALIDATORS = dict(_BUILT_IN)

V = TypeVar("V", bound=type[Validator])


def register_validator(kind: V) -> V:
    """A class decorator that makes a validator known by its `name`."""
    if not (kind.name.isidentifier() and kind.name.islower()) or kind.name in _BUILT_IN:
        raise InputError(f"Give {kind.__name__} a `name` of its own, in lower case, such as my_validator.")
    VALIDATORS[kind.name] = kind
    return kind


def find_validator(name: str) -> Validator:
    if name not in VALIDATORS:
        error = unknown_name("validator", name, VALIDATORS)
        raise InputError(f"{error} For your own, name its file in the spec's `code`.")
    return VALIDATORS[name]()
