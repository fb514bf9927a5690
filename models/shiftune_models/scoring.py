"""Scoring a network during training. Target labels count only where the user gave them for that."""

import math
from dataclasses import dataclass

import numpy as np

from shiftune_models import validators
from shiftune_models.config import Config
from shiftune_models.data.domains import Domains, Labelled, OpenArray
from shiftune_models.data.pixels import Array
from shiftune_models.nets.classifier import Classifier

_MOST_ROWS, _FEWEST_ROWS = 3000, 128


@dataclass(frozen=True)
class Assessment:
    measures: dict[str, float]  # empty if the network's outputs are not finite
    target_probabilities: Array


def score_name(domains: Domains) -> str:
    return "validation_accuracy" if _validation(domains) else "source_accuracy + infomax + ami"


def _validation(domains: Domains) -> Labelled | None:
    return domains.target_validation or (None if domains.source else domains.target_train)


def sample_size(config: Config) -> int:
    """Of images, about as many as make scoring a tenth of an adapting trial."""
    if len(config.model.trained_shape) == 1:
        return _MOST_ROWS
    return min(max(config.train.steps * config.train.batch_size * 3 // 100, _FEWEST_ROWS), _MOST_ROWS)


class Scorer:
    def __init__(self, config: Config, domains: Domains, open_array: OpenArray) -> None:
        def held_out(part: Labelled, most: int) -> tuple[Array, Array]:
            rows = part.validation_rows[:most]
            return open_array(part.digest)[rows], part.labels[rows]

        assert domains.target is not None
        size = sample_size(config)  # rows are in hash order, so the first ones are a fixed random sample
        self._target = open_array(domains.target.digest)[:size]
        self._labelled = {"source": held_out(domains.source, size)} if domains.source else {}
        if validation := _validation(domains):
            self._labelled["validation"] = held_out(validation, _MOST_ROWS)

    def assess(self, network: Classifier) -> Assessment:
        target = network.infer(self._target, keep_features=True)
        outputs, measures = [target.probabilities, target.features], {}
        for name, (samples, labels) in self._labelled.items():
            outputs.append(network.infer(samples, from_source=name == "source").probabilities)
            measures[f"{name}_accuracy"] = float((outputs[-1].argmax(axis=1) == labels).mean())
            measures[f"{name}_log_loss"] = _log_loss(outputs[-1], labels)
        if not all(np.isfinite(values).all() for values in outputs):
            return Assessment({}, target.probabilities)
        shares = np.bincount(target.probabilities.argmax(axis=1)) / len(self._target)
        measures["effective_classes"] = math.exp(validators.entropy(shares))
        if "validation" in self._labelled:
            return Assessment({"score": measures["validation_accuracy"], **measures}, target.probabilities)
        measures["infomax"] = validators.infomax(target.probabilities)
        measures["ami"] = validators.ami(target.probabilities, target.features)
        score = measures["source_accuracy"] + measures["infomax"] + measures["ami"]
        return Assessment({"score": score, **measures}, target.probabilities)


def _log_loss(probabilities: Array, labels: Array) -> float:
    """A label that the model lacks has probability 0."""
    truth = (probabilities * (labels[:, None] == np.arange(probabilities.shape[1]))).sum(1, dtype=np.float64)
    return float(-np.log(truth.clip(min=1e-12)).mean())
