"""The data that training sees. The target's type has nowhere to put a label."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.data.draws import Draws
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.intervals import balanced_count
from shiftune_models.tasks.strata import keeping_shares, label_ranks, or_ones

_MOST_COPIES = 20  # of a row, on average


@dataclass(frozen=True)
class Unlabelled:
    digest: str  # names the array of samples in a store
    contents: Array | None = field(default=None, compare=False)  # identical rows share a number
    draws: Draws | None = field(default=None, compare=False)  # of random transforms, for training


def distinct_rows(part: "Labelled | Unlabelled", count: int, open_array: OpenArray) -> Array:
    """Return the first `count` without repeats. Rows are in hash order, so they are a random sample."""
    if part.contents is None:
        return np.arange(min(count, len(open_array(part.digest))))
    return np.unique(part.contents, return_index=True)[1][:count]


def copies_of(part: Unlabelled, rows: Array) -> list[int]:
    if part.contents is None:
        return [1] * len(rows)
    return np.bincount(part.contents)[part.contents[rows]].tolist()


def as_often(copies: Sequence[int]) -> Array:
    """Return the numbers of distinct rows, each repeated in proportion to its copies."""
    weights = np.array(copies) * min(_MOST_COPIES * len(copies) / sum(copies), 1)
    return np.repeat(np.arange(len(copies)), whole_counts(weights))


def whole_counts(weights: Array) -> Array:
    """Return how often to take each row. What rounding takes from one is carried to the next."""
    return np.diff(np.floor(np.cumsum(weights) + 0.5), prepend=0).astype(int)


@dataclass(frozen=True)
class Labelled:
    digest: str
    labels: Array  # as the task encodes them
    held_out: Array  # true for validation rows
    task: Task
    contents: Array | None = None  # identical rows share a number
    origins: Array | None = None  # the number of the source that each row is from, if there are several
    source_weights: Array | None = None  # the weight that the user gave each row's source
    column_weights: Array | None = None  # from data.weight_column, with a mean of 1
    draws: Draws | None = None  # of random transforms, for training

    @property
    def weights(self) -> Array | None:
        """Return how much each row counts, in training and in every measure, or None if all count alike."""
        return self.column_weights if self.source_weights is None else self.reweighted(self.source_weights)

    def reweighted(self, factors: Array) -> Array:
        """Return the column's weights times these factors, which change no stratum's share."""
        own = or_ones(self.column_weights, self.labels)
        return keeping_shares(own * factors, self.strata, own)

    def weights_of(self, rows: Array) -> Array | None:
        """Return the weights of some validation rows. A repeated row has the mean of its copies' weights."""
        weights = self.weights
        if weights is not None and self.contents is not None:
            import pandas as pd  # slow to import

            copies = pd.Series(weights).groupby([self.contents, label_ranks(self.labels)])
            weights = copies.transform("mean").to_numpy()
        return None if weights is None else weights[rows]

    def effective_count(self, most: int, balanced: bool) -> float:
        """Return what the first validation rows are worth, for a plain mean or for a mean over strata."""
        rows = self.validation_rows[:most]
        weights = or_ones(self.weights_of(rows), rows)
        return round(balanced_count(self.strata[rows] * balanced, weights), 2)

    @property
    def training_rows(self) -> Array:
        return np.flatnonzero(~self.held_out)

    @property
    def validation_rows(self) -> Array:
        """Return the held-out rows without repeats or copies of training rows, unless that leaves none."""
        rows = np.flatnonzero(self.held_out)
        if self.contents is None:
            return rows
        import pandas as pd  # slow to import

        pairs = pd.DataFrame({"content": self.contents[rows], "label": label_ranks(self.labels[rows])})
        rows = rows[~pairs.duplicated()]
        unseen = rows[~np.isin(self.contents[rows], self.contents[~self.held_out])]
        return unseen if len(unseen) else rows

    @property
    def strata(self) -> Array:
        return self.task.labels.stratify(self.labels)

    @property
    def shares(self) -> Array:
        rows = self.training_rows
        return self.task.labels.shares(self.labels[rows], or_ones(self.column_weights, self.labels)[rows])

    @property
    def is_skewed(self) -> bool:
        """Return whether balancing may help. Where the user's weights make the skew, it would undo them."""
        counted = self.task.labels.shares(self.labels[self.training_rows])
        return self.task.labels.is_skewed(self.shares) and self.task.labels.is_skewed(counted)

    def content_hash(self) -> str:
        rows = self.task.labels.as_bytes(self.labels) + self.held_out.tobytes()
        rows += b"".join(x.tobytes() for x in (self.source_weights, self.column_weights) if x is not None)
        return hashlib.sha256(f"{self.digest}{self.task.labels.strata}".encode() + rows).hexdigest()


@dataclass(frozen=True)
class Domains:
    """The data of each role. The only target labels that may steer are in the last two."""

    source: Labelled | None = None
    target: Unlabelled | None = None
    target_train: Labelled | None = None
    target_validation: Labelled | None = None

    @property
    def labelled(self) -> Labelled:
        """Return the data that the task is fitted to."""
        labelled = self.source or self.target_train
        assert labelled is not None
        return labelled

    @property
    def validation(self) -> Labelled | None:
        """Return the target labels that the user gave to choose with."""
        return self.target_validation or (None if self.source else self.target_train)

    def by_role(self) -> dict[str, Labelled | Unlabelled]:
        return {role: part for role, part in vars(self).items() if part}

    def hashes(self) -> dict[str, str]:
        parts = self.by_role().items()
        return {role: x.content_hash() if isinstance(x, Labelled) else x.digest for role, x in parts}

    def with_repeats_counted(self) -> "Domains":
        """Return the same data, in which each copy of a repeated row counts as a row of its own."""
        parts: dict[str, Any] = {role: replace(x, contents=None) for role, x in self.by_role().items()}
        return Domains(**parts)

    def converted(self, convert: Callable[[str], str]) -> "Domains":
        """Return the same rows in other arrays, such as a backbone's features. `convert` maps digests."""
        parts: dict[str, Any] = {
            role: replace(x, digest=convert(x.digest)) for role, x in self.by_role().items()
        }
        return Domains(**parts)
