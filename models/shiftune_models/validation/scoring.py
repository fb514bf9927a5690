"""Scoring a model during training. Target labels count only if they were given for validation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.decision import Decision
from shiftune_models.data.domains import Domains, Labelled, as_often, copies_of, distinct_rows
from shiftune_models.tasks import decisions_of, task_named
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.evidence import DomainShift, Inference
from shiftune_models.tasks.selector import Evidence
from shiftune_models.tasks.strata import balanced_mean, round_robin

MOST_ROWS = 3000
# Each of these fields of a Decision is stored as the measure named beside it.
_DECISION_MEASURES = {"threshold": "threshold", "flagged": "flagged_share", "labels": "threshold_labels"}
_SAMPLE_SHARE = 0.08  # Scoring reads this share of as many rows as training draws from a domain.
_FROZEN_SHARE = 0.125  # A step on stored features is mostly overhead, so scoring can afford more rows.


@dataclass(frozen=True)
class Assessment:
    measures: dict[str, float]  # empty if the model's outputs are not finite
    target: Inference
    source: Inference | None


def as_measured(config: Config, measures: Mapping[str, float]) -> Config:
    """Return the config with the calibration and the threshold that an assessment found."""
    rule = config.decision
    if rule and "threshold" in measures:
        found: dict[str, Any] = {name: measures[key] for name, key in _DECISION_MEASURES.items()}
        found["labels"] = int(found["labels"])
        rule = replace(rule, **found)
    return replace(config, temperature=measures.get("temperature", 1.0), decision=rule)


def most_rows(task: Task | type[Task]) -> int:
    """Return how many samples of one kind are scored at most."""
    return min(task.defaults.budget.most_scored, MOST_ROWS)


def sample_size(config: Config) -> int:
    """Return how many target rows to score on, so that scoring takes under a tenth of a trial."""
    share = _FROZEN_SHARE if config.model.frozen else _SAMPLE_SHARE
    task = task_named(config.data.task)
    budget = task.defaults.budget
    affordable = int(share * config.train.steps * config.train.batch_size / budget.row_cost)
    fewest = budget.fewest_of_function if config.function else budget.fewest_scored
    return min(max(affordable, fewest), most_rows(task))


def scored_rows(config: Config, domains: Domains, open_array: OpenArray) -> Array:
    """Return the target's scoring sample. It has no repeats, which would be each other's neighbours."""
    assert domains.target is not None
    return distinct_rows(domains.target, sample_size(config), open_array)


def scored_source_rows(config: Config, source: Labelled) -> Array:
    """Return the held-out rows of the source that trials are scored on."""
    rows = source.validation_rows
    if source.is_skewed:
        rows = rows[round_robin(source.strata[rows])]
    return rows[: max(sample_size(config) // 3, source.task.defaults.budget.held_out)]


def _unchanged(*known: Any, **options: Any) -> float:
    return 1.0


class Scorer:
    """A scorer scores checkpoints on the target's validation labels if any, or else by the validator."""

    def __init__(
        self,
        config: Config,
        domains: Domains,
        open_array: OpenArray,
        validator: Callable[[Evidence], float],
        domain_shift: DomainShift | None,  # None if labels were given to choose with
        metric: str = "accuracy",
        calibrates: bool = True,  # unless target labels have calibrated the model already
    ) -> None:
        assert domains.target is not None
        self._validator = validator
        self._shift = domain_shift
        self._metric = metric
        self._rule = config.decision
        self._task = domains.labelled.task
        self._fit_temperature = self._task.calibration.fit if calibrates else _unchanged
        self._is_skewed = domains.labelled.is_skewed
        self._shares = domains.labelled.shares
        rows = scored_rows(config, domains, open_array)
        self._target = open_array(domains.target.digest)[rows]
        # A threshold is set on the target as it is, so each distinct row gets its repeats back.
        self._with_repeats = as_often(copies_of(domains.target, rows)) if config.decision else rows[:0]
        self._held_out: dict[str, tuple[Array, Array, Array | None]] = {}  # samples, labels and weights
        for name, part in (("source", domains.source), ("validation", domains.validation)):
            if part:
                is_source, most = name == "source", most_rows(self._task)
                rows = scored_source_rows(config, part) if is_source else part.validation_rows[:most]
                self._held_out[name] = open_array(part.digest)[rows], part.labels[rows], part.weights_of(rows)

    def assess(self, infer: Callable[..., Inference]) -> Assessment:
        task, measures = self._task, dict[str, float]()
        target = infer(self._target, keep_features=True)
        found = {
            name: infer(x, from_source=name == "source", keep_features=True)
            for name, (x, *_) in self._held_out.items()
        }
        for part in (target, *found.values()):
            arrays = [part.features, *task.outputs.to_arrays(part.outputs).values()]
            if not all(np.isfinite(x).all() for x in arrays):
                return Assessment({}, target, None)
        for name, part in found.items():
            measures |= self._on_labels(name, part.outputs)
        if "source" in found:
            measures |= task.selector.curves(found["source"].outputs, target.outputs)
        if self._shift is None:
            score, own = self._by_validation(found["validation"].outputs, target.outputs)
        else:
            score, own = self._by_validator(self._shift, found["source"], target, measures)
        return Assessment({"score": score, **measures, **own}, target, found.get("source"))

    def _on_labels(self, name: str, outputs: Array) -> dict[str, float]:
        task = self._task
        _, labels, weights = self._held_out[name]
        balanced = name == "source" and self._is_skewed
        losses = task.metrics.losses(outputs, labels)
        found = {
            f"{name}_accuracy": task.metrics.primary_of(outputs, labels, balanced, weights),
            f"{name}_log_loss": balanced_mean(losses, task.labels.stratify(labels) * balanced, weights),
        }
        return found if name == "source" else found | task.metrics.validation_curves(outputs, labels, weights)

    def _by_validation(self, outputs: Array, target: Array) -> tuple[float, dict[str, float]]:
        _, labels, weights = self._held_out["validation"]
        temperature = self._fit_temperature(outputs, labels, weights)
        known = self._task.calibration.apply(outputs, temperature), labels
        rule, measures = self._on_target(target, temperature, known, weights)
        return self._task.deciding(rule).metrics.score(self._metric, *known, weights), measures

    def _by_validator(
        self,
        shift: DomainShift,
        source: Inference,
        target: Inference,
        measures: Mapping[str, float],
    ) -> tuple[float, dict[str, float]]:
        task = self._task
        _, labels, weights = self._held_out["source"]
        temperature = self._fit_temperature(
            source.outputs,
            labels,
            weights,
            true_shares=self._shares,
            target=target.outputs,
            overlap=shift.overlap,
        )
        named = task.defaults.source_metric(shift.metric)
        accuracy = (
            task.metrics.score(named, source.outputs, labels, weights)
            if named
            else measures["source_accuracy"]
        )
        evidence = Evidence(target, source, labels, accuracy, shift, task.selector, weights)
        return float(self._validator(evidence)), self._on_target(target.outputs, temperature)[1]

    def _on_target(
        self,
        target: Array,
        temperature: float,
        known: tuple[Array, Array] | None = None,
        weights: Array | None = None,
    ) -> tuple[Decision | None, dict[str, float]]:
        """Return the rule with its threshold set, and the measures that need no target label.

        `known` holds the calibrated outputs on the validation rows, and their labels.
        """
        task, rule = self._task, self._rule
        measures = {"temperature": temperature, **task.metrics.target_curves(target)}
        if rule and rule.is_fitted:
            calibrated = task.calibration.apply(target, temperature)[self._with_repeats]
            rule = decisions_of(task).fit(rule, calibrated, known, weights)
            measures |= {key: getattr(rule, name) for name, key in _DECISION_MEASURES.items()}
        return rule, measures
