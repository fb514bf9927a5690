"""A classifier's head, and its outputs: a probability for each class."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array, softmax
from shiftune_models.configuration.decision import Decision
from shiftune_models.tasks.classification import rules
from shiftune_models.tasks.classification.refitting import ClassFlags
from shiftune_models.tasks.parts import Head, Histogram, OutputFormat
from shiftune_models.tasks.strata import entropy

if TYPE_CHECKING:
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes


@dataclass(frozen=True)
class Softmax(Head):
    width: int

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels)

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        totals = np.bincount(labels, weights, self.width)
        return math.log(np.count_nonzero(totals)) if balanced else float(entropy(totals / totals.sum()))

    def logits_of(self, scores: "Tensor", after_sigmoid: bool) -> "Tensor":
        """Return logits. A lone column is the second of two classes. Rows summing to 1 are probabilities."""
        import torch

        if scores.shape[1] == 1:
            second = scores.logit(1e-7) if after_sigmoid else scores
            return torch.cat([torch.zeros_like(second), second], 1)
        are_shares = (scores.amin(1, True) >= 0) & ((scores.sum(1, True) - 1).abs() < 1e-3)
        return torch.where(are_shares, scores.clamp(min=1e-30).log(), scores)

    def activate(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(1)

    def infer_array(self, logits: Array) -> Array:
        return softmax(logits).astype(np.float32)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        return nodes.add("Softmax", logits, axis=1)

    @property
    def refitting(self) -> ClassFlags:
        return ClassFlags(self.width)


@dataclass(frozen=True)
class Probabilities(OutputFormat):
    classes: tuple[str, ...]
    rule: Decision | None

    def predict(self, outputs: Array) -> Array:
        return rules.answers(self.rule, self.classes, outputs) if self.rule else outputs.argmax(1)

    def certainty(self, outputs: Array) -> Array:
        return outputs.max(axis=1)

    def columns(self, outputs: Array) -> dict[str, Array]:
        found = self.predict(outputs)
        return {"label": np.array(self.classes, object)[found], "confidence": confidence(found, outputs)}

    def guesses(self, outputs: Array, row: int) -> list[str]:
        return [
            f"{self.classes[index]}: {outputs[row, index]:.1%}" for index in (-outputs[row]).argsort()[:2]
        ]

    def histogram(self, outputs: Array) -> Histogram:
        note = "The probability that it gives its own answer."
        return Histogram(self.columns(outputs)["confidence"], (0, 1), "Its confidence", note, "confidence")

    def add_to_onnx(self, graph: "GraphProto") -> None:
        from shiftune_models.io.onnx_nodes import Nodes, batched

        nodes = Nodes("label")
        if self.rule:
            best = rules.onnx_answers(self.rule, self.classes, nodes, "probabilities")
        else:
            best = nodes.add("ArgMax", "probabilities", axis=1, keepdims=0)
        nodes.add("Gather", nodes.constant(self.classes, object), best, output="label")
        graph.node.extend(nodes)
        graph.output.append(batched("label", is_text=True))


def confidence(predictions: Array, probabilities: Array) -> Array:
    """Return the probability of each prediction."""
    return probabilities[np.arange(len(predictions)), predictions]
