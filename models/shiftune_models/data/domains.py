"""The data that training sees. The target's type has nowhere to put a label."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shiftune_models.data.labels import listed, sort_classes
from shiftune_models.data.pixels import Array, Shape
from shiftune_models.data.samples import Samples
from shiftune_models.data.splits import validation_mask
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)

MAX_CLASSES = 10_000
OpenArray = Callable[[str], Array]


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
        return np.bincount(self.labels[self.training_rows], minlength=len(self.classes)) / len(
            self.training_rows
        )

    def content_hash(self) -> str:
        return hashlib.sha256(f"{self.digest}{self.classes}".encode() + self.labels.tobytes()).hexdigest()


@dataclass(frozen=True)
class Domains:
    source: Labelled
    target: Unlabelled | None = None

    def hashes(self) -> dict[str, str]:
        return {"source": self.source.content_hash()} | (
            {"target": self.target.digest} if self.target else {}
        )


def prepare_source(samples: Samples, shape: Shape, store: ArrayStore, validation_fraction: float) -> Labelled:
    names = samples.labels()
    classes = sort_classes(set(names))
    if len(classes) < 2:
        raise InputError(
            f"The source {samples.path} has one class, {classes[0]!r}, and a classifier needs two or more. "
            "Give the folder that holds the class folders, or an .npz whose `y` has several values."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{samples.path} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    prepared = store.prepare(samples, shape)
    index = {name: number for number, name in enumerate(classes)}
    labels = np.array([index[name] for name in names], dtype=np.int64)[prepared.order]
    # Identical samples with different labels would otherwise keep their input order.
    labels = labels[np.lexsort((labels, prepared.groups))]
    source = Labelled(
        prepared.digest, labels, validation_mask(labels, prepared.groups, validation_fraction), classes
    )
    if source.held_out.all() or not source.held_out.any():
        raise InputError(
            f"The source {samples.path} is too small to hold out validation samples. Give two or more "
            "different samples a class."
        )
    if lacking := sorted(set(range(len(classes))) - set(labels[source.held_out])):
        shown = listed([classes[label] for label in lacking])
        logger.warning("These source classes have one sample, so they are not validated: %s.", shown)
    return source


def prepare_target(samples: Samples, shape: Shape, store: ArrayStore) -> tuple[Unlabelled, list[str]]:
    """The target, and its samples' ids in the same order. Ids can hold class names: keep them from training."""
    prepared = store.prepare(samples, shape)
    return Unlabelled(prepared.digest), [samples.ids[row] for row in prepared.order]
