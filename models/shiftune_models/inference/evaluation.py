"""Accuracy against known labels. Nothing that trains, stops or selects may import this module."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.inference.predictor import Predictor, as_place, as_predictor
from shiftune_models.inputs.opening import open_labelled
from shiftune_models.io.files import PathLike
from shiftune_models.nets.runtime import using_threads

EVALUATION_VERSION = 1


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    balanced_accuracy: float  # the mean recall of the classes present
    samples: int

    def to_dict(self) -> dict[str, Any]:
        return {"version": EVALUATION_VERSION, **asdict(self)}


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
    config, task = predictor.config, predictor.task
    with as_place(data, "evaluation") as place, using_threads(config.train.threads):  # as in the trial
        reading = replace(config.data, skip_corrupt=skip_corrupt)
        samples, labels = open_labelled(place, "evaluation", reading, config.model, task)
        predictions = np.concatenate([task.predict(found) for _, found in predictor.run(samples)])
    balanced = task.accuracy(predictions, labels, balanced=True)
    return Evaluation(task.accuracy(predictions, labels), balanced, len(labels))
