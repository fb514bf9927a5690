"""The task itself. A label is an index into `classes`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.decision import Decision
from shiftune_models.errors import InputError, listed, unknown_name
from shiftune_models.io.spellings import name_finder
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.classification import calibration, metrics, rules
from shiftune_models.tasks.classification.labels import find_classes, match_classes
from shiftune_models.tasks.classification.scores import SCORES
from shiftune_models.tasks.intervals import bootstrap
from shiftune_models.tasks.strata import entropy, or_ones

if TYPE_CHECKING:
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    label_free_scores = SCORES
    metrics = ("accuracy", "balanced_accuracy", "macro_f1", "auroc")

    classes: tuple[str, ...]
    unknown: int | None = None  # the class that takes all that the source lacks
    rule: Decision | None = None

    @classmethod
    def fit(cls, typed: TypedLabels, role: str) -> Self:
        return cls(find_classes(typed, role))

    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        return match_classes(typed, self.classes, not for_training, self.unknown)

    def with_unknown(self) -> Self:
        """A source may have that class already."""
        if (index := name_finder(self.classes)(UNKNOWN)) is not None:
            return replace(self, unknown=index)
        return replace(self, classes=(*self.classes, UNKNOWN), unknown=len(self.classes))

    def deciding(self, rule: Decision | None) -> Self:
        return replace(self, rule=rule)

    def fit_decision(
        self, rule: Decision, target: Array, known: tuple[Array, Array] | None, weights: Array | None = None
    ) -> Decision:
        return rules.fitted(rule, self.classes, target, known, weights) if rule.is_fitted else rule

    def carry_decision(self, rule: Decision, target: Array) -> Decision:
        return rules.flagging_alike(rule, self.classes, target)

    def guess_labels(self, source: Array, labels: Array, target: Array) -> tuple[Array, Array]:
        from shiftune_models.tasks.classification.novelty import guess_labels

        assert self.unknown is not None
        return guess_labels(source, labels, target, self.unknown)

    def read_label(self, typed: str, where: str, decimal: str = ".") -> int:
        if (index := name_finder(self.classes)(typed)) is None:
            advice = "" if self.unknown is None else f" For a class that the source lacks, write {UNKNOWN}."
            raise InputError(f"{where}: {unknown_name('class', typed, self.classes)}{advice}")
        return index

    def write_label(self, label: int) -> str:
        return self.classes[label]

    @property
    def strata(self) -> tuple[str, ...]:
        return self.classes

    def stratify(self, labels: Array) -> Array:
        return labels

    @property
    def width(self) -> int:
        return len(self.classes)

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels)

    def activate(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(1)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        return nodes.add("Softmax", logits, axis=1)

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        shares = self.shares(labels, weights)
        return math.log(np.count_nonzero(shares)) if balanced else float(entropy(shares))

    def predict(self, probabilities: Array) -> Array:
        return rules.answers(self.rule, self.classes, probabilities) if self.rule else probabilities.argmax(1)

    def credit(self, predictions: Array, labels: Array) -> Array:
        return (predictions == labels).astype(np.float64)

    def log_losses(self, probabilities: Array, labels: Array) -> Array:
        """A class that the model lacks has probability 0."""
        truth = (probabilities * (labels[:, None] == np.arange(self.width))).sum(1, dtype=np.float64)
        return -np.log(truth.clip(min=1e-12))

    def certainty(self, probabilities: Array) -> Array:
        return probabilities.max(axis=1)

    def columns(self, probabilities: Array) -> dict[str, Array]:
        found = self.predict(probabilities)
        confidence = self.expected_credit(found, probabilities)
        return {"label": np.array(self.classes, object)[found], "confidence": confidence}

    def measure(
        self, probabilities: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        lacking = {labels[row]: typed[row] for row in np.flatnonzero(labels >= self.width).tolist()}
        names = [*self.classes, *(lacking[number] for number in sorted(lacking))]
        predictions = self.predict(probabilities)
        weights = or_ones(weights, labels)
        found = metrics.measure(names, probabilities, predictions, labels, weights)
        if self.rule and self.rule.costs:
            costs = np.pad(rules.cost_matrix(self.rule, self.classes), (0, len(lacking)), constant_values=1)
            paid = costs[labels, predictions]
            found["cost"] = float(np.average(paid, weights=weights))
            found["intervals"]["cost"] = bootstrap(paid[:, None], np.ravel, weights)
        return found

    def score(self, metric: str, probabilities: Array, labels: Array, weights: Array | None = None) -> float:
        if metric == "auroc" and (area := metrics.auroc(probabilities, labels, weights)):
            return area[0]
        if metric == "macro_f1":
            return metrics.macro_f1(self.predict(probabilities), labels, weights)[0]
        return self.accuracy(self.predict(probabilities), labels, metric != "accuracy", weights)

    def describe(self, labels: Array) -> str:
        sizes, names = np.bincount(labels), listed(self.classes, 5)
        return f"Its {self.width} classes ({names}) have {sizes.min():,} to {sizes.max():,} each."

    def guesses(self, probabilities: Array) -> list[str]:
        return [
            f"{self.classes[index]}: {probabilities[index]:.1%}" for index in (-probabilities).argsort()[:2]
        ]

    def fit_temperature(self, probabilities: Array, labels: Array, weights: Array) -> float:
        return calibration.fit_temperature(probabilities, labels, weights)

    def temperature_for(self, probabilities: Array, accuracy: float) -> float:
        return calibration.temperature_for(probabilities, accuracy)

    def tempered(self, probabilities: Array, temperature: float) -> Array:
        return calibration.tempered(probabilities, temperature)

    def tempered_onnx(self, nodes: "Nodes", probabilities: str, temperature: float) -> str:
        if temperature == 1:
            return probabilities
        logs = nodes.add(
            "Log", nodes.add("Max", probabilities, nodes.constant(calibration.SMALLEST, np.float32))
        )
        return nodes.add("Softmax", nodes.add("Div", logs, nodes.constant(temperature, np.float32)), axis=1)

    def expected_credit(self, predictions: Array, probabilities: Array) -> Array:
        return probabilities[np.arange(len(predictions)), predictions]

    def add_onnx_outputs(self, graph: "GraphProto") -> None:
        from shiftune_models.io.onnx_nodes import Nodes, batched

        nodes = Nodes("label")
        if self.rule:
            best = rules.onnx_answers(self.rule, self.classes, nodes, "probabilities")
        else:
            best = nodes.add("ArgMax", "probabilities", axis=1, keepdims=0)
        nodes.add("Gather", nodes.constant(self.classes, object), best, output="label")
        graph.node.extend(nodes)
        graph.output.append(batched("label", is_text=True))
