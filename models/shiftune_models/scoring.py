"""Scoring a network during training. Target labels count only where the user gave them for that."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shiftune_models import validators
from shiftune_models.config import Config
from shiftune_models.data.domains import Domains, Labelled, OpenArray, is_imbalanced
from shiftune_models.data.pixels import Array
from shiftune_models.data.splits import evenly_by_class
from shiftune_models.nets.classifier import Classifier, Inference
from shiftune_models.survey import Survey

MOST_ROWS, _FEWEST_ROWS = 3000, 128
_SAMPLE_SHARE = 0.08  # of the rows that training draws from a domain
_FROZEN_SHARE = 0.125  # a step on stored features is mostly overhead, which scoring does not pay


@dataclass(frozen=True)
class Evidence:
    """All that a validator sees of one checkpoint. It holds no target label."""

    target: Inference  # on a fixed sample
    source: Inference  # on held-out samples
    source_labels: Array
    survey: Survey

    @property
    def source_accuracy(self) -> float:
        """Balanced, where the source's classes are far from it."""
        right = self.source.probabilities.argmax(axis=1) == self.source_labels
        return _mean(right, self.source_labels, is_imbalanced(self.survey.source_shares))


def _mean(values: Array, labels: Array, by_class: bool) -> float:
    return float(np.average(values, weights=1 / np.bincount(labels)[labels] if by_class else None))


@dataclass(frozen=True)
class Assessment:
    measures: dict[str, float]  # empty if the network's outputs are not finite
    target: Inference
    source: Inference | None


def labelled_validation(domains: Domains) -> Labelled | None:
    """The target labels that the user gave to choose with."""
    return domains.target_validation or (None if domains.source else domains.target_train)


def sample_size(config: Config) -> int:
    """As many target rows as keep scoring under a tenth of a trial."""
    share = _FROZEN_SHARE if config.model.frozen else _SAMPLE_SHARE
    affordable = int(share * config.train.steps * config.train.batch_size)
    return min(max(affordable, _FEWEST_ROWS), MOST_ROWS)


class Scorer:
    def __init__(
        self,
        config: Config,
        domains: Domains,
        open_array: OpenArray,
        validator: Callable[[Evidence], float],
        survey: Survey | None,  # None if labels were given to choose with
        metric: str = "accuracy",
    ) -> None:
        def held_out(part: Labelled, most: int) -> tuple[Array, Array]:
            rows = part.validation_rows
            if part is domains.source and self._by_class:
                rows = rows[evenly_by_class(part.labels[rows])]
            rows = rows[:most]
            return open_array(part.digest)[rows], part.labels[rows]

        assert domains.target is not None
        self._validator, self._survey, self._metric = validator, survey, metric
        self._by_class = is_imbalanced(domains.labelled.class_shares)
        size = sample_size(config)  # rows are in hash order, so the first ones are a fixed random sample
        self._target = open_array(domains.target.digest)[:size]
        self._labelled = {"source": held_out(domains.source, max(size // 3, 500))} if domains.source else {}
        if validation := labelled_validation(domains):
            self._labelled["validation"] = held_out(validation, MOST_ROWS)

    def assess(self, network: Classifier) -> Assessment:
        target, measures = network.infer(self._target, keep_features=True), {}
        found = {
            name: network.infer(samples, from_source=name == "source", keep_features=True)
            for name, (samples, _) in self._labelled.items()
        }
        if not all(np.isfinite(x).all() for part in (target, *found.values()) for x in vars(part).values()):
            return Assessment({}, target, None)
        for name, (_, labels) in self._labelled.items():
            predictions = found[name].probabilities.argmax(axis=1)
            by_class = name == "source" and self._by_class
            losses = validators.log_losses(found[name].probabilities, labels)
            measures[f"{name}_accuracy"] = _mean(predictions == labels, labels, by_class)
            measures[f"{name}_log_loss"] = _mean(losses, labels, by_class)
            if name == "validation":
                measures["validation_balanced_accuracy"] = validators.balanced_accuracy(predictions, labels)
        shares = validators.class_shares(target.probabilities)
        measures["effective_classes"] = math.exp(validators.entropy(shares))
        if self._survey is None:
            score = measures[f"validation_{self._metric}"]
        else:
            evidence = Evidence(target, found["source"], self._labelled["source"][1], self._survey)
            score = float(self._validator(evidence))
        return Assessment({"score": score, **measures}, target, found.get("source"))
