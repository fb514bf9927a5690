"""Audit labels. They stay in the driver, and only the record of a search ever reads them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftune.engine.plan import Plan
from shiftune_models.arrays import Array
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.opening import open_samples
from shiftune_models.tasks.base import Task


@dataclass(frozen=True)
class Audit:
    inputs: Unlabelled
    labels: Array
    task: Task

    @classmethod
    def prepare(cls, place: str | Sequence[str], plan: Plan, store: ArrayStore) -> "Audit":
        samples = open_samples(place, "audit", plan.template.data, plan.template.model)
        task = plan.prepared.domains.labelled.task
        labels, stored = (
            task.encode(samples.labels(), samples.path),
            store.prepare(samples, plan.template.model),
        )
        return cls(Unlabelled(stored.digest), labels[stored.order], task)

    def accuracy(self, predictions: Array) -> float:
        return self.task.accuracy(predictions, self.labels)

    def confusion(self, predictions: Array) -> list[list[int]]:
        """The true stratum, the predicted one and the count of each cell that is not empty."""
        pairs = np.column_stack([self.task.stratify(self.labels), self.task.stratify(predictions)])
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()

    def content_hash(self) -> str:
        return hashlib.sha256(self.inputs.digest.encode() + self.labels.tobytes()).hexdigest()
