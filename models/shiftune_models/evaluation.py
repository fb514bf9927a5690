"""Accuracy against known labels. Nothing that trains, stops or selects may import this module."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from shiftune_models.data.labels import match_classes
from shiftune_models.data.pixels import Array
from shiftune_models.data.readers import open_samples
from shiftune_models.files import PathLike
from shiftune_models.predictor import Predictor
from shiftune_models.runtime import using_threads

EVALUATION_VERSION = 1


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    balanced_accuracy: float  # the mean recall of the classes present
    samples: int

    def to_dict(self) -> dict[str, Any]:
        return {"version": EVALUATION_VERSION, **asdict(self)}


def grade(predictions: Array, labels: Array) -> Evaluation:
    right = predictions == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    return Evaluation(float(right.mean()), float(np.mean(recalls)), len(labels))


def evaluate(model: Predictor | PathLike, data: PathLike, *, device: str | None = None) -> Evaluation:
    """Accuracy of a model, or a model folder, on labelled data from the target domain."""
    predictor = model if isinstance(model, Predictor) else Predictor.load(model, device)
    labels = match_classes(open_samples(data, "evaluation"), predictor.classes)
    with using_threads(predictor.config.train.threads):  # as in the trial, so that its figure repeats exactly
        return grade(predictor.probabilities(data).argmax(axis=1), labels)
