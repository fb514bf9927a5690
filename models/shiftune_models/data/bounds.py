"""A random sample of a domain that would take too much time and disk to prepare whole."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.maps import MapHead
from shiftune_models.tasks.strata import round_robin

_GLANCED_SIZE = (256, 256)


@runtime_checkable
class Costly(Protocol):
    def affordable(self, model: ModelConfig) -> float:
        """Return how many such samples a domain may have when it is prepared for this model."""


def bounded(samples: Samples, model: ModelConfig, task: Task | None = None) -> Samples:
    """Return the samples, or as many as are affordable. They are drawn by name, so none has to be decoded.

    Given the `task` that they are to teach, up to half of them are drawn to show each of its classes, and up
    to half to show each of several inputs.
    """
    limits = [part.affordable(model) for part in samples.parts() if isinstance(part, Costly)]
    if not limits or min(limits) >= len(samples.ids):
        return samples
    most = int(min(limits))
    hashes = np.array([hashlib.sha256(os.fsencode(name)).hexdigest() for name in _names(samples.ids)])
    order, origins = hashes.argsort(kind="stable"), samples.origins()
    if task and isinstance(task.head, MapHead):
        labels = task.labels.encode(samples.typed_labels(), for_training=True)[order]
        is_needed = _showing_each(labels, task.head, len(task.labels.classes), most // 2)
        if origins is not None:
            is_needed[round_robin(origins[order])[: most // 2]] = True
        order = np.concatenate([order[is_needed], order[~is_needed]])
    return samples.only(order.argsort() < most)


def _names(ids: Sequence[str]) -> list[str]:
    """Return the shortest ends of the paths that tell them apart, so that moving them changes nothing.

    Each scan or video may have a 001.png, and one frame of each would be no random sample.
    """
    paths = [(*path.parent.parts, path.stem) for path in map(Path, ids)]
    ends = (["/".join(path[-depth:]) for path in paths] for depth in range(1, max(map(len, paths)) + 1))
    return max(ends, key=lambda names: len({*names}))


def _showing_each(labels: Array, head: MapHead, classes: int, room: int) -> Array:
    """Mark the first labels that show each class, until it has its share of the room."""
    lacking = np.full(classes, max(room // classes, 1))
    is_needed = np.zeros(len(labels), bool)
    for row, label in enumerate(labels):
        shown = np.unique(head.landmarks(head.targets(label, _GLANCED_SIZE))[:, 0])
        is_needed[row] = (lacking[shown] > 0).any()
        lacking[shown] -= 1
        if lacking.max() <= 0:
            break
    return is_needed
