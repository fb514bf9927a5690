"""The task, and what a search of it tries by default."""

from dataclasses import dataclass, replace
from typing import Any, Self

from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.decision import Decision
from shiftune_models.io.spellings import name_finder
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.classification.calibration import Temperature
from shiftune_models.tasks.classification.estimates import AccuracyEstimates
from shiftune_models.tasks.classification.labels import UNKNOWN, ClassLabels, find_classes
from shiftune_models.tasks.classification.metrics import ClassMetrics
from shiftune_models.tasks.classification.outputs import Probabilities, Softmax
from shiftune_models.tasks.classification.rules import Thresholds
from shiftune_models.tasks.classification.scores import SCORES
from shiftune_models.tasks.classification.selector import ClassSelector
from shiftune_models.tasks.parts import SearchDefaults, TypedLabels


class ClassDefaults(SearchDefaults):
    methods = ("dann", "cdan", "mcc")
    published_scores = SCORES
    simple_methods = (
        "linear",
        "trees",
        "forest",
        "centroid",
        "propagation",
        "discriminant",
        "names",
        "tfidf",
    )
    # Among a frozen backbone's features, neighbours tell more and single columns less.
    starts = (
        ("propagation", {"view": "rebalanced", "neighbours": 3}),
        ("centroid", {"view": "rebalanced", "pseudo_labels": True}),
        ("linear", {"view": "rebalanced", "pseudo_labels": True}),
        ("propagation", {"view": "rebalanced", "neighbours": 8}),
    )
    view = "rebalanced"
    unsuited_views = ()
    penalties = (100.0, 10.0, 1.0)
    pseudo_labels = True

    def space(self, metric: str | None, is_skewed: bool, is_tuned: bool) -> dict[str, Any]:
        may_balance = is_skewed or metric in ("balanced_accuracy", "macro_f1")
        return {"sampling": {"choices": ["natural", "balanced"]}} if may_balance else {}

    def metric(self, named: str | None, is_skewed: bool, has_rule: bool) -> str:
        """Return the metric to choose by. A rule's threshold is set later, so a rule wants the best AUROC."""
        usual = "balanced_accuracy" if is_skewed else "accuracy"
        return named or ("auroc" if has_rule else usual)


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    defaults = ClassDefaults()
    calibration = Temperature()

    classes: tuple[str, ...]
    unknown: int | None = None  # the class that takes all that the source lacks
    rule: Decision | None = None

    @classmethod
    def fit(cls, typed: TypedLabels, role: str, data: DataConfig) -> Self:
        classes = find_classes(typed, role, are_stated=bool(data.task))
        if not data.unknown_classes:
            return cls(classes)
        index = name_finder(classes)(UNKNOWN)  # A source may have that class already.
        return cls((*classes, UNKNOWN), len(classes)) if index is None else cls(classes, index)

    @property
    def labels(self) -> ClassLabels:
        return ClassLabels(self.classes, self.unknown)

    @property
    def head(self) -> Softmax:
        return Softmax(len(self.classes))

    @property
    def outputs(self) -> Probabilities:
        return Probabilities(self.classes, self.rule)

    @property
    def metrics(self) -> ClassMetrics:
        return ClassMetrics(self.labels, self.outputs)

    @property
    def selector(self) -> ClassSelector:
        return ClassSelector(self.labels, self.outputs, self.metrics)

    @property
    def estimates(self) -> AccuracyEstimates:
        return AccuracyEstimates(self.labels, self.outputs, self.metrics)

    @property
    def decisions(self) -> Thresholds:
        return Thresholds(self.classes)

    def deciding(self, rule: Decision | None) -> Self:
        return replace(self, rule=rule)
