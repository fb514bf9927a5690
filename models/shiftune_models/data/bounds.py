"""A random sample of a domain that would take too much time and disk to prepare whole."""

import hashlib
import os
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.maps import MapHead

_GLANCED_SIZE = (256, 256)


@runtime_checkable
class Costly(Protocol):
    def affordable(self, model: ModelConfig) -> float:
        """Return how many such samples a domain may have when it is prepared for this model."""


def bounded(samples: Samples, model: ModelConfig, task: Task | None = None) -> Samples:
    """Return the samples, or as many as are affordable. They are drawn by name, so none has to be decoded.

    Given the `task` that they are to teach, up to half of them are drawn to show each of its classes.
    """
    limits = [part.affordable(model) for part in samples.parts() if isinstance(part, Costly)]
    if not limits or min(limits) >= len(samples.ids):
        return samples
    most = int(min(limits))
    hashes = np.array([hashlib.sha256(os.fsencode(Path(name).stem)).hexdigest() for name in samples.ids])
    order = hashes.argsort(kind="stable")
    if task and isinstance(task.head, MapHead):
        labels = task.labels.encode(samples.typed_labels(), for_training=True)[order]
        is_needed = _showing_each(labels, task.head, len(task.labels.classes), most // 2)
        order = np.concatenate([order[is_needed], order[~is_needed]])
    return samples.only(order.argsort() < most)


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
