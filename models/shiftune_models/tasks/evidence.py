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
    is_coarse: bool = False  # They are fit to be scored, but are not what the model predicts.

    @property
    def probabilities(self) -> Array:
        """Return the outputs, by the name that users' validators know."""
        return self.outputs


@dataclass(frozen=True)
class Reference:
    """What the source's relation predicts for columns of measurements. No trial has a hand in it."""

    held_out: Array
    target: Array
    errors: Array | None = None  # to expect on each of the target's samples, if the source's trend goes on
    is_mended: bool = False  # The effect of conditions that the source held still was taken out.
    is_backed: bool = False  # The source's edge, or the ties between its columns, speak for it.


@dataclass(frozen=True)
class Overlap:
    """How far the source's held-out samples can stand for the target."""

    weights: Array  # how much likelier each of them is in the target, with a mean of 1
    unseen: float  # the share of the target that none of them stands for
    allowance: float = 1  # for the errors: where the inputs have moved, the rule seldom stays quite the same
    reference: Reference | None = None


@dataclass(frozen=True)
class Projection:
    """Samples of the source, and the target's scoring sample, along the few directions that vary most."""

    source: Array
    strata: Array  # of the source's samples
    target: Array
    standardised: Array  # the target, with each descriptor given the source's mean and deviation first
    weights: Array | None = None  # of the source's samples
    copies: Array | None = None  # of each of the target's rows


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
    projection: Projection | None = None


@dataclass(frozen=True)
class Candidate:
    """A finished trial."""

    number: int
    score: float
    outputs: Callable[[], Array]  # Fetch its calibrated outputs on the scoring sample.
    source_accuracy: float = math.nan
    members: Sequence[Sequence[float]] = ()  # the trials that it is made of, each with its weight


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
    stands_for: Array | None = None  # each label's share of the target, unless all have the same
    unlike: float = 0  # the share of the target that the labelled rows fail to cover, if they are not random
    is_learnt: bool = False  # The model trained on these labels, and has out-of-fold outputs for them.
    isolation: Array | None = None  # each row's distance from another's label, if the model learnt those
    optimism: float = 0  # by which choosing on these labels flatters the score on them

    @property
    def weights(self) -> Array:
        return np.ones(len(self.labels)) / len(self.labels) if self.stands_for is None else self.stands_for

    @property
    def rows(self) -> list[int]:
        return list(self.labels)

    @property
    def truth(self) -> Array:
        return np.array(list(self.labels.values()))
