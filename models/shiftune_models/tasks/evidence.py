"""The facts from which a task scores a checkpoint, chooses between trials and estimates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shiftune_models.arrays import Array


@dataclass(frozen=True)
class Inference:
    outputs: Array  # in the task's own form
    features: Array

    @property
    def probabilities(self) -> Array:
        """Return the outputs, by the name that users' validators know."""
        return self.outputs


@dataclass(frozen=True)
class Reference:
    """What the source's trend predicts, where its edge has shown that the trend goes on."""

    held_out: Array
    target: Array
    errors: Array  # to expect on each of the target's samples


@dataclass(frozen=True)
class Overlap:
    """How far the source's held-out samples can stand for the target."""

    weights: Array  # how much likelier each of them is in the target, with a mean of 1
    unseen: float  # the share of the target that none of them stands for
    is_real: bool  # The inputs have truly moved, and the labels with them. Otherwise only their look has.
    allowance: float = 1  # for the errors: where the inputs have moved, the rule seldom stays quite the same
    reference: Reference | None = None


@dataclass(frozen=True)
class DomainShift:
    """What is known of the target before any training. No trial has a hand in it, so none can bend it."""

    neighbours: Array  # for each row of the scoring sample, the rows most like it
    domain_auc: float  # 0.5 with no shift, and 1 for domains that are plainly apart
    source_shares: Array
    stated_shares: Array | None = None  # the target's, if the user stated them
    trust: float = 1.0  # in the neighbours: whether, on the source, they share a stratum at all
    voted_shares: Array | None = None  # the target's, by each sample's nearest in the source
    overlap: Overlap | None = None  # if the task uses it
    metric: str | None = None  # that the user named
    by_name: Array | None = None  # the votes of the classes' names, for each row of the scoring sample


@dataclass(frozen=True)
class Candidate:
    """A finished trial."""

    number: int
    score: float
    outputs: Callable[[], Array]  # Fetch its calibrated outputs on the scoring sample.
    source_accuracy: float = math.nan
    members: Sequence[Sequence[float]] = ()  # the trials that it is made of, each with its weight
    method: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Validation:
    """The target labels that every trial was scored on."""

    metric: str
    count: int = 0
    effective_count: float = 0  # less than the count, where a few rare labels weigh much

    @property
    def worth(self) -> float:
        return self.effective_count or self.count


@dataclass(frozen=True)
class TargetSample:
    """The scoring sample of the target, with the labels that the user has given since the search."""

    sizes: Array  # how many of the target's samples each row stands for
    validation: Validation
    labels: Mapping[int, Any] = field(default_factory=dict)  # by row
    domain_auc: float | None = None
    grounds: Mapping[str, float] = field(default_factory=dict)  # as the task's selector gave them
    source_shares: Array | None = None
    chances: Mapping[int, float] = field(default_factory=dict)  # of the suggested rows, in one draw

    @property
    def rows(self) -> list[int]:
        return list(self.labels)

    @property
    def truth(self) -> Array:
        return np.array(list(self.labels.values()))
