"""A regression's head, and its outputs: a value, and a margin that is half of its 90% interval."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.parts import Head, Histogram, OutputFormat
from shiftune_models.tasks.regression.labels import NumberLabels
from shiftune_models.tasks.regression.refitting import PlainValues
from shiftune_models.tasks.strata import or_ones

if TYPE_CHECKING:
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

_LOG_SPREADS = (-7.0, 2.0)
_LEAST_ERROR = 0.02
_SPREAD_WEIGHT = 0.05


@dataclass(frozen=True)
class ValueAndSpread(Head):
    """It gives a value and the logarithm of its usual error. Calibration turns that error into the margin."""

    width = 2

    labels: NumberLabels

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Return the mean squared error. Learning the error's size adds only to the gradient."""
        errors = logits[:, 0] - labels
        sizing = (logits[:, 1] - (errors.detach().abs() + _LEAST_ERROR).log()).square().mean()
        return errors.square().mean() + _SPREAD_WEIGHT * (sizing - sizing.detach())

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        if balanced:
            shares = self.labels.shares(labels, weights)
            weights = or_ones(weights, labels) / shares[self.labels.stratify(labels)]
        return float(np.cov(labels, aweights=weights, bias=True))

    def logits_of(self, scores: "Tensor", after_sigmoid: bool) -> "Tensor":
        """Return standardised values with no spread, so that calibration gives all the same margin."""
        import torch

        values = (scores[:, :1] - self.labels.scale.mean) / self.labels.scale.deviation
        return torch.cat([values, torch.zeros_like(values)], 1)

    def activate(self, logits: "Tensor") -> "Tensor":
        import torch

        least = self.labels.least
        values = logits[:, :1] if least is None else logits[:, :1].clamp(min=least)
        return torch.cat([values, logits[:, 1:].clamp(*_LOG_SPREADS).exp()], 1)

    def infer_array(self, logits: Array) -> Array:
        least = self.labels.least
        found = np.empty(logits.shape, np.float32)
        found[:, 0] = logits[:, 0] if least is None else np.maximum(logits[:, 0], least)
        found[:, 1] = np.exp(logits[:, 1].clip(*_LOG_SPREADS))
        return found

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        values, sizes = nodes.column(logits, 0), nodes.column(logits, 1)
        if self.labels.least is not None:
            values = nodes.add("Max", values, nodes.constant(self.labels.least, np.float32))
        sizes = nodes.add("Clip", sizes, *(nodes.constant(x, np.float32) for x in _LOG_SPREADS))
        return nodes.add("Concat", values, nodes.add("Exp", sizes), axis=1)

    @property
    def refitting(self) -> PlainValues:
        return PlainValues()


@dataclass(frozen=True)
class ValuesWithMargins(OutputFormat):
    labels: NumberLabels

    def predict(self, outputs: Array) -> Array:
        return outputs[:, 0].astype(np.float64)

    def certainty(self, outputs: Array) -> Array:
        return -outputs[:, 1]

    def columns(self, outputs: Array) -> dict[str, Array]:
        centred, margins = outputs.astype(np.float64).T * self.labels.scale.deviation
        values = centred + self.labels.scale.mean
        found = {"value": values, "low": values - margins, "high": values + margins}
        return {name: x.clip(self.labels.least_value) for name, x in found.items()}

    def histogram(self, outputs: Array) -> Histogram:
        note = "How its predictions are spread."
        return Histogram(self.columns(outputs)["value"], None, "Its values", note, "predicted value")

    def add_to_onnx(self, graph: "GraphProto") -> None:
        from shiftune_models.io.onnx_nodes import Nodes, batched

        nodes = Nodes("interval")
        mean, deviation = self.labels.scale.mean, self.labels.scale.deviation
        wide = nodes.cast("probabilities", np.float64)
        for name, side in (("value", 0), ("low", -1), ("high", 1)):
            scaled = nodes.add("MatMul", wide, nodes.constant([deviation, side * deviation], np.float64))
            found = nodes.add("Add", scaled, nodes.constant(mean, np.float64))
            nodes.add("Max", found, nodes.constant(self.labels.least_value, np.float64), output=name)
            graph.output.append(batched(name, is_text=False))
        graph.node.extend(nodes)
