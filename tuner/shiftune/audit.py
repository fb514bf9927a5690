"""Audit labels. They stay in the driver, and only the record of a search ever reads them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftune.searching.plan import Plan
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.labels import match_classes
from shiftune_models.data.pixels import Array
from shiftune_models.data.readers import open_samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.evaluation import grade


@dataclass(frozen=True)
class Audit:
    inputs: Unlabelled
    labels: Array

    @classmethod
    def prepare(cls, place: str | Sequence[str], plan: Plan, store: ArrayStore) -> "Audit":
        samples = open_samples(place, "audit", plan.template.data, plan.template.model.columns)
        labels = match_classes(samples, plan.materials.domains.labelled.classes)
        prepared = store.prepare(samples, plan.template.model.input_shape)
        return cls(Unlabelled(prepared.digest), labels[prepared.order])

    def accuracy(self, predictions: Array) -> float:
        return grade(predictions, self.labels).accuracy

    def confusion(self, predictions: Array) -> list[list[int]]:
        """The true class, the predicted class and the count of each cell that is not empty."""
        cells, counts = np.unique(np.stack([self.labels, predictions], axis=1), axis=0, return_counts=True)
        return np.column_stack([cells, counts]).tolist()

    def content_hash(self) -> str:
        return hashlib.sha256(self.inputs.digest.encode() + self.labels.tobytes()).hexdigest()
