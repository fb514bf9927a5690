"""The data that training sees. The target's type has nowhere to put a label."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.tasks.base import Task

_MOST_COPIES = 20  # of a row, on average


@dataclass(frozen=True)
class Unlabelled:
    digest: str  # names the array of samples in a store
    contents: Array | None = field(default=None, compare=False)  # identical rows share a number


def distinct_rows(part: "Labelled | Unlabelled", count: int, open_array: OpenArray) -> Array:
    """The first `count`, without repeats. Rows are in hash order, so these are a fixed random sample."""
    if part.contents is None:
        return np.arange(min(count, len(open_array(part.digest))))
    return np.unique(part.contents, return_index=True)[1][:count]


def copies_of(part: Unlabelled, rows: Array) -> list[int]:
    return (
        [1] * len(rows) if part.contents is None else np.bincount(part.contents)[part.contents[rows]].tolist()
    )


def as_often(copies: Sequence[int]) -> Array:
    """The numbers of distinct rows, each in proportion to its copies."""
    weights = np.array(copies) * min(_MOST_COPIES * len(copies) / sum(copies), 1)
    return np.repeat(np.arange(len(copies)), whole_counts(weights))


def whole_counts(weights: Array) -> Array:
    """How often to take each row. What rounding takes from one is carried to the next."""
    return np.diff(np.floor(np.cumsum(weights) + 0.5), prepend=0).astype(int)


@dataclass(frozen=True)
class Labelled:
    digest: str
    labels: Array  # as the task encodes them
    held_out: Array  # true for validation rows
    task: Task
    contents: Array | None = None  # identical rows share a number
    origins: Array | None = None  # of several sources: the one that each row is from
    weights: Array | None = None  # that the user gave those, by row

    @property
    def training_rows(self) -> Array:
        return np.flatnonzero(~self.held_out)

    @property
    def validation_rows(self) -> Array:
        """A repeated row counts once, and not at all if it is trained on, unless that leaves none."""
        rows = np.flatnonzero(self.held_out)
        if self.weights is not None:  # a source counts in the score as much as in training
            rows = rows[np.argsort(strata := self.strata[rows], kind="stable")]
            shares = self.weights[rows] / pd.Series(self.weights[rows]).groupby(np.sort(strata)).transform(
                "max"
            )
            rows = np.sort(rows[whole_counts(shares.to_numpy()) > 0])
        if self.contents is None:
            return rows
        rows = rows[~pd.DataFrame({"content": self.contents[rows], "label": self.labels[rows]}).duplicated()]
        unseen = rows[~np.isin(self.contents[rows], self.contents[~self.held_out])]
        return unseen if len(unseen) else rows

    @property
    def strata(self) -> Array:
        return self.task.stratify(self.labels)

    @property
    def shares(self) -> Array:
        return self.task.shares(self.labels[self.training_rows])

    @property
    def is_skewed(self) -> bool:
        return self.task.is_skewed(self.shares)

    def content_hash(self) -> str:
        rows = self.labels.tobytes() + self.held_out.tobytes()
        rows += b"" if self.weights is None else self.weights.tobytes()
        return hashlib.sha256(f"{self.digest}{self.task.strata}".encode() + rows).hexdigest()


@dataclass(frozen=True)
class Domains:
    """The last two hold the only target labels that may steer: the user's for that, and guessed ones."""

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

    def counting_repeats(self) -> "Domains":
        """As searches of version 1 scored their trials."""
        parts: dict[str, Any] = {role: replace(x, contents=None) for role, x in self.by_role().items()}
        return Domains(**parts)

    def converted(self, convert: Callable[[str], str]) -> "Domains":
        """The same rows in other arrays, such as a frozen backbone's features. `convert` maps digests."""
        parts: dict[str, Any] = {
            role: replace(x, digest=convert(x.digest)) for role, x in self.by_role().items()
        }
        return Domains(**parts)
