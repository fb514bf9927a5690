"""Scoring a model during training. Target labels count only where the user gave them for that."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Domains, Labelled, as_often, copies_of, distinct_rows
from shiftune_models.tasks.base import Inference, Task
from shiftune_models.tasks.strata import balanced_mean, entropy, or_ones, round_robin
from shiftune_models.validation.regression import interval_factor
from shiftune_models.validation.survey import Survey

SKILL = "skill"  # what labels choose a regression by: 1 - the squared error over the source's variance
MOST_ROWS, _FEWEST_ROWS = 3000, 128
_OF_DECISION = {"threshold": "threshold", "flagged": "flagged_share", "labels": "threshold_labels"}
_SAMPLE_SHARE = 0.08  # of the rows that training draws from a domain
_FROZEN_SHARE = 0.125  # a step on stored features is mostly overhead, which scoring does not pay


@dataclass(frozen=True)
class Evidence:
    """All that a validator sees of one checkpoint. It holds no target label."""

    target: Inference  # on a fixed sample
    source: Inference  # on held-out samples
    source_labels: Array
    survey: Survey
    task: Task
    as_shipped: Inference | None = None  # for regression: the source's samples, as if they were the target's
    source_weights: Array | None = None  # None if all count alike
    may_balance: bool = True  # unless the user's weights make the source skewed

    @property
    def source_accuracy(self) -> float:
        """By the metric that the user named. Otherwise it is balanced, where the source is far from that."""
        if self.survey.metric and self.task.has_classes:
            return self.task.score(
                self.survey.metric, self.source.probabilities, self.source_labels, self.source_weights
            )
        predictions = self.task.predict(self.source.probabilities)
        balanced = self.may_balance and self.task.is_skewed(self.survey.source_shares)
        return self.task.accuracy(predictions, self.source_labels, balanced, self.source_weights)


@dataclass(frozen=True)
class Assessment:
    measures: dict[str, float]  # empty if the model's outputs are not finite
    target: Inference
    source: Inference | None


def as_measured(config: Config, measures: Mapping[str, float]) -> Config:
    """With the temperature and the threshold that an assessment found."""
    rule = config.decision
    if rule and "threshold" in measures:
        found: dict[str, Any] = {name: measures[key] for name, key in _OF_DECISION.items()}
        found["labels"] = int(found["labels"])
        rule = replace(rule, **found)
    return replace(config, temperature=measures.get("temperature", 1.0), decision=rule)


def sample_size(config: Config) -> int:
    """As many target rows as keep scoring under a tenth of a trial."""
    share = _FROZEN_SHARE if config.model.frozen else _SAMPLE_SHARE
    affordable = int(share * config.train.steps * config.train.batch_size)
    return min(max(affordable, _FEWEST_ROWS), MOST_ROWS)


def scored_rows(config: Config, domains: Domains, open_array: OpenArray) -> Array:
    """Of the target. Repeats would be each other's neighbours, on which any model agrees with itself."""
    assert domains.target is not None
    return distinct_rows(domains.target, sample_size(config), open_array)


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
        def held_out(part: Labelled, most: int) -> tuple[Array, Array, Array | None]:
            rows = part.validation_rows
            if part is domains.source and self._is_skewed:
                rows = rows[round_robin(part.strata[rows])]
            rows = rows[:most]
            return open_array(part.digest)[rows], part.labels[rows], part.weights_of(rows)

        assert domains.target is not None
        self._validator, self._survey, self._metric, self._rule = validator, survey, metric, config.decision
        self._task, self._is_skewed = domains.labelled.task, domains.labelled.is_skewed
        size, self._shares = sample_size(config), domains.labelled.shares
        rows = scored_rows(config, domains, open_array)
        self._target = open_array(domains.target.digest)[rows]
        self._often = as_often(copies_of(domains.target, rows)) if config.decision else rows[:0]
        self._labelled = {"source": held_out(domains.source, max(size // 3, 500))} if domains.source else {}
        if validation := domains.validation:
            self._labelled["validation"] = held_out(validation, MOST_ROWS)

    def assess(self, infer: Callable[..., Inference]) -> Assessment:
        task, target, measures = self._task, infer(self._target, keep_features=True), {}
        found = {name: infer(x, name == "source", True) for name, (x, *_) in self._labelled.items()}
        if not all(np.isfinite(x).all() for part in (target, *found.values()) for x in vars(part).values()):
            return Assessment({}, target, None)
        for name, (_, labels, weights) in self._labelled.items():
            predictions = task.predict(found[name].probabilities)
            balanced = name == "source" and self._is_skewed
            losses = task.log_losses(found[name].probabilities, labels)
            measures[f"{name}_accuracy"] = task.accuracy(predictions, labels, balanced, weights)
            measures[f"{name}_log_loss"] = balanced_mean(losses, task.stratify(labels) * balanced, weights)
            if name == "validation" and task.has_classes:
                measures["validation_balanced_accuracy"] = task.accuracy(predictions, labels, True, weights)
            elif name == "validation":
                measures[f"validation_{SKILL}"] = task.score(
                    SKILL, found[name].probabilities, labels, weights
                )
        name = "validation" if "validation" in found else "source"
        measures["temperature"] = self._temperature(name, found[name].probabilities, target.probabilities)
        if task.has_classes:
            measures["effective_classes"] = math.exp(entropy(task.shares(task.predict(target.probabilities))))
        rule, temperature, known = self._rule, measures["temperature"], None
        weights = self._labelled[name][2]
        if "validation" in found:
            known = task.tempered(found["validation"].probabilities, temperature), self._labelled[name][1]
        if rule:
            rule = task.fit_decision(
                rule,
                task.tempered(target.probabilities, temperature)[self._often],
                known,
                weights if known else None,
            )
        if rule and rule.is_fitted:
            measures |= {key: getattr(rule, name) for name, key in _OF_DECISION.items()}
        if self._survey is None:
            assert known is not None
            score = task.deciding(rule).score(self._metric, *known, weights)
        else:
            samples, labels, _ = self._labelled["source"]
            shipped = None if task.has_classes else infer(samples)
            evidence = Evidence(
                target, found["source"], labels, self._survey, task, shipped, weights, self._is_skewed
            )
            score = float(self._validator(evidence))
        return Assessment({"score": score, **measures}, target, found.get("source"))

    def _temperature(self, name: str, probabilities: Array, target: Array) -> float:
        task = self._task
        _, labels, given = self._labelled[name]
        weights = or_ones(given, labels)
        if not task.has_classes:
            return interval_factor(
                probabilities, labels, self._survey.overlap if self._survey else None, target, weights
            )
        if name != "source":
            return task.fit_temperature(probabilities, labels, weights)
        # Rare strata were drawn first, and a temperature has to suit their true shares.
        weights = weights * (self._shares / task.shares(labels, weights).clip(1e-12))[task.stratify(labels)]
        return task.fit_temperature(probabilities, labels, weights)
