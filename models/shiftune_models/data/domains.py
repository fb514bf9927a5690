"""The data that training sees. The target's type has nowhere to put a label."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.data.pixels import Array

OpenArray = Callable[[str], Array]
_IMBALANCE = 5  # the commonest class over the rarest


def is_imbalanced(shares: Array) -> bool:
    """So much that plain accuracy would reward ignoring the rare classes."""
    return bool(shares.max() >= _IMBALANCE * shares.min())


@dataclass(frozen=True)
class Unlabelled:
    digest: str  # names the array of samples in a store


@dataclass(frozen=True)
class Labelled:
    digest: str
    labels: Array  # indices into `classes`
    held_out: Array  # true for validation rows
    classes: tuple[str, ...]

    @property
    def training_rows(self) -> Array:
        return np.flatnonzero(~self.held_out)

    @property
    def validation_rows(self) -> Array:
        return np.flatnonzero(self.held_out)

    @property
    def class_shares(self) -> Array:
        labels = self.labels[self.training_rows]
        return np.bincount(labels, minlength=len(self.classes)) / len(labels)

    def content_hash(self) -> str:
        rows = self.labels.tobytes() + self.held_out.tobytes()
        return hashlib.sha256(f"{self.digest}{self.classes}".encode() + rows).hexdigest()


@dataclass(frozen=True)
class Domains:
    """The last two hold the only target labels that may steer: those that the user gave for that."""

    source: Labelled | None = None
    target: Unlabelled | None = None
    target_train: Labelled | None = None
    target_validation: Labelled | None = None

    @property
    def labelled(self) -> Labelled:
        """The data that defines the classes."""
        labelled = self.source or self.target_train
        assert labelled is not None
        return labelled

    def parts(self) -> dict[str, Labelled | Unlabelled]:
        return {role: part for role, part in vars(self).items() if part}

    def hashes(self) -> dict[str, str]:
        return {
            role: part.content_hash() if isinstance(part, Labelled) else part.digest
            for role, part in self.parts().items()
        }

    def converted(self, convert: Callable[[str], str]) -> "Domains":
        """The same rows in other arrays, such as a frozen backbone's features. `convert` maps digests."""
        parts: dict[str, Any] = {
            role: replace(part, digest=convert(part.digest)) for role, part in self.parts().items()
        }
        return Domains(**parts)
