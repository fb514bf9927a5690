"""A head that answers yes or no for each label, and its outputs: the probability of each."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from shiftune_models.arrays import Array, sigmoid
from shiftune_models.tasks.multilabel.labels import LabelSets
from shiftune_models.tasks.multilabel.refitting import LabelFlags
from shiftune_models.tasks.parts import Head, Histogram, OutputFormat

if TYPE_CHECKING:
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

_GUESSES = 3


@dataclass(frozen=True)
class Sigmoids(Head):
    width: int

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Sum over the labels. Their mean would shrink beside a domain loss as labels are added."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits.float(), labels.float()) * self.width

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        shares = np.average(labels, axis=0, weights=weights).clip(0, 1)
        return float((scipy.special.entr(shares) + scipy.special.entr(1 - shares)).sum())

    def logits_of(self, scores: "Tensor", after_sigmoid: bool) -> "Tensor":
        return scores.logit(1e-7) if after_sigmoid else scores

    def activate(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def infer_array(self, logits: Array) -> Array:
        return sigmoid(logits).astype(np.float32)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        return nodes.add("Sigmoid", logits)

    @property
    def refitting(self) -> LabelFlags:
        return LabelFlags(self.width)


@dataclass(frozen=True)
class LabelProbabilities(OutputFormat):
    labels: LabelSets
    thresholds: tuple[float, ...]

    def predict(self, outputs: Array) -> Array:
        return (outputs >= np.array(self.thresholds, np.float32)).astype(np.uint8)

    def certainty(self, outputs: Array) -> Array:
        """Return the probability of the least sure of a sample's answers, be it a yes or a no."""
        return np.where(self.predict(outputs), outputs, 1 - outputs).min(axis=1)

    def columns(self, outputs: Array) -> dict[str, Array]:
        cells = np.array([self.labels.cell(row) for row in self.predict(outputs)], object)
        return {"label": cells, "confidence": self.certainty(outputs)}

    def guesses(self, outputs: Array, row: int) -> list[str]:
        likeliest = (-outputs[row]).argsort()[:_GUESSES]
        return [f"{self.labels.classes[index]}: {outputs[row, index]:.1%}" for index in likeliest]

    def histogram(self, outputs: Array) -> Histogram:
        note = "The probability that it gives the least sure of its answers for a sample."
        return Histogram(self.certainty(outputs), (0, 1), "Its confidence", note, "confidence")

    def add_to_onnx(self, graph: "GraphProto") -> None:
        from shiftune_models.io.onnx_nodes import Nodes, typed

        nodes = Nodes("labels")
        nodes.add(
            "GreaterOrEqual", "probabilities", nodes.constant(self.thresholds, np.float32), output="labels"
        )
        graph.node.extend(nodes)
        graph.output.append(typed("labels", bool, ["batch", len(self.thresholds)]))
