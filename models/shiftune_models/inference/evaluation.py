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
    """The measures of the other task are None."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None  # the mean recall of the classes present
    samples: int = 0
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    coverage: float | None = None  # the share of labels within their 90% intervals

    def __str__(self) -> str:
        if self.accuracy is not None:
            figures = f"{self.accuracy:.2%}, balanced {self.balanced_accuracy:.2%}"
            return f"Accuracy {figures}, on {self.samples} samples."
        errors = f"RMSE {self.rmse:.4g}, MAE {self.mae:.4g}, R² {self.r2:.3f}"
        return f"{errors}, on {self.samples} samples. The 90% intervals hold {self.coverage:.1%} of them."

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
    with (
        as_place(data, "evaluation", config) as place,
        using_threads(config.train.threads),
    ):  # as in the trial
        reading = replace(config.data, skip_corrupt=skip_corrupt)
        samples, labels = open_labelled(place, "evaluation", reading, config.model, task)
        probabilities = np.concatenate([found for _, found in predictor.run(samples)])
    return Evaluation(samples=len(labels), **task.measure(probabilities, labels))
