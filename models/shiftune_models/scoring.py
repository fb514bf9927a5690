"""Scoring a network during training, from source labels and unlabelled target samples."""

import math
from dataclasses import dataclass

import numpy as np

from shiftune_models import validators
from shiftune_models.data.domains import Domains, OpenArray
from shiftune_models.data.pixels import Array
from shiftune_models.nets.classifier import Classifier

SCORE_NAME = "source_accuracy + infomax + ami"
SAMPLE_SIZE = 3000  # rows are in hash order, so the first ones are a fixed random sample


@dataclass(frozen=True)
class Assessment:
    measures: dict[str, float]  # empty if the network's outputs are not finite
    target_probabilities: Array


class Scorer:
    def __init__(self, domains: Domains, open_array: OpenArray) -> None:
        assert domains.target is not None
        rows = domains.source.validation_rows[:SAMPLE_SIZE]
        self._source, self._labels = open_array(domains.source.digest)[rows], domains.source.labels[rows]
        self._target = open_array(domains.target.digest)[:SAMPLE_SIZE]

    def assess(self, network: Classifier) -> Assessment:
        source = network.infer(self._source, from_source=True).probabilities
        target = network.infer(self._target, keep_features=True)
        if not all(np.isfinite(values).all() for values in (source, target.probabilities, target.features)):
            return Assessment({}, target.probabilities)
        terms = {
            "source_accuracy": float((source.argmax(axis=1) == self._labels).mean()),
            "infomax": validators.infomax(target.probabilities),
            "ami": validators.ami(target.probabilities, target.features),
        }
        truth = source[np.arange(len(source)), self._labels].astype(np.float64)
        shares = np.bincount(target.probabilities.argmax(axis=1)) / len(self._target)
        measures = {
            "score": sum(terms.values()),
            **terms,
            "source_log_loss": float(-np.log(truth.clip(min=1e-12)).mean()),
            "effective_classes": math.exp(validators.entropy(shares)),
        }
        return Assessment(measures, target.probabilities)
