"""The data that training sees. The target's type has nowhere to put a label."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.strata import is_imbalanced


@dataclass(frozen=True)
class Unlabelled:
    digest: str  # names the array of samples in a store


@dataclass(frozen=True)
class Labelled:
    digest: str
    labels: Array  # as the task encodes them
    held_out: Array  # true for validation rows
    task: Task

    @property
    def training_rows(self) -> Array:
        return np.flatnonzero(~self.held_out)

    @property
    def validation_rows(self) -> Array:
        return np.flatnonzero(self.held_out)

    @property
    def strata(self) -> Array:
        return self.task.stratify(self.labels)

    @property
    def shares(self) -> Array:
        return self.task.shares(self.labels[self.training_rows])

    @property
    def is_skewed(self) -> bool:
        return is_imbalanced(self.shares)

    def content_hash(self) -> str:
        rows = self.labels.tobytes() + self.held_out.tobytes()
        return hashlib.sha256(f"{self.digest}{self.task.strata}".encode() + rows).hexdigest()


@dataclass(frozen=True)
class Domains:
    """The last two hold the only target labels that may steer: those that the user gave for that."""

    source: Labelled | None = None
    target: Unlabelled | None = None
    target_train: Labelled | None = None
    target_validation: Labelled | None = None

    @property
    def labelled(self) -> Labelled:
        """The data that the task is fitted to."""
        labelled = self.source or self.target_train
        assert labelled is not None
        return labelled

    @property
    def validation(self) -> Labelled | None:
        """The target labels that the user gave to choose with."""
        return self.target_validation or (None if self.source else self.target_train)

    def by_role(self) -> dict[str, Labelled | Unlabelled]:
        return {role: part for role, part in vars(self).items() if part}

    def hashes(self) -> dict[str, str]:
        parts = self.by_role().items()
        return {role: x.content_hash() if isinstance(x, Labelled) else x.digest for role, x in parts}

    def converted(self, convert: Callable[[str], str]) -> "Domains":
        """The same rows in other arrays, such as a frozen backbone's features. `convert` maps digests."""
        parts: dict[str, Any] = {
            role: replace(x, digest=convert(x.digest)) for role, x in self.by_role().items()
        }
        return Domains(**parts)
