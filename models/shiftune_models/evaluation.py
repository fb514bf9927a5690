"""Accuracy against known labels. Nothing that trains, stops or selects may import this module."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.data.labels import match_classes
from shiftune_models.data.pixels import Array
from shiftune_models.data.readers import open_samples
from shiftune_models.files import PathLike
from shiftune_models.predictor import Predictor, as_place, as_predictor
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


def evaluate(
    model: Predictor | PathLike,
    data: Any,
    *,
    device: str | None = None,
    allow_factory: str | None = None,
    skip_corrupt: bool = False,
) -> Evaluation:
    """Accuracy of a model, or a model folder, on labelled data from the target domain."""
    predictor = as_predictor(model, device, allow_factory)
    config = predictor.config
    with as_place(data, "evaluation") as place, using_threads(config.train.threads):  # as in the trial
        reading = replace(config.data, skip_corrupt=skip_corrupt)
        samples = open_samples(place, "evaluation", reading, config.model.columns)
        labels = match_classes(samples, predictor.classes)
        return grade(
            np.concatenate([found.argmax(axis=1) for _, found in predictor.classify(samples)]), labels
        )
