"""The task itself. Labels and predictions are standardised, and only the user sees their own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.intervals import bootstrap, wilson
from shiftune_models.tasks.regression.labels import are_measurements, read_values

if TYPE_CHECKING:
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

_STRATA = 5
_LOG_SPREADS = (-7.0, 2.0)
_LEAST_ERROR, _SPREAD_WEIGHT = 0.02, 0.05


@dataclass(frozen=True)
class Regression(Task):
    """The head gives a value, and the logarithm of its usual error. The temperature turns that error into
    half of a 90% interval.
    """

    name, metric, has_classes = "regression", "r2", False
    metrics = ("rmse", "r2", "mae")

    mean: float
    deviation: float
    edges: tuple[float, ...]  # between the strata
    lowest: float
    highest: float
    typed_unit: str = ""

    @classmethod
    def claims(cls, typed: TypedLabels, surely: bool) -> bool:
        return are_measurements(typed, surely)

    @classmethod
    def fit(cls, typed: TypedLabels, role: str) -> Self:
        values, unit = read_values(typed)
        values = np.sort(values)  # so that the order of rows cannot change a sum
        if values[0] == values[-1]:
            raise InputError(f"Every label of the {role} {typed.path} is {values[0]:g}. Give several values.")
        distinct = np.unique(values)
        above = np.searchsorted(distinct, np.quantile(values, np.arange(1, _STRATA) / _STRATA), "right")
        above = np.unique(above.clip(1, len(distinct) - 1))
        edges = tuple(((distinct[above - 1] + distinct[above]) / 2).tolist())
        return cls(
            float(values.mean()), float(values.std()), edges, float(values[0]), float(values[-1]), unit
        )

    def _standardised(self, values: Any) -> Array:
        return (np.asarray(values, np.float64) - self.mean) / self.deviation

    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        return self._standardised(read_values(typed, self.typed_unit)[0])

    def read_label(self, typed: str, where: str, decimal: str = ".") -> float:
        return float(self.encode(TypedLabels([typed], Path(where), decimals=[decimal]))[0])

    def write_label(self, label: float) -> str:
        value = round(label * self.deviation + self.mean, 10 - int(np.log10(self.deviation)))
        return np.format_float_positional(value + 0.0, 12, fractional=False, trim="-")

    @property
    def unit(self) -> float:
        return self.deviation

    @property
    def zero(self) -> float | None:
        return -self.mean / self.deviation if self.lowest >= 0 else None

    @property
    def strata(self) -> tuple[str, ...]:
        return tuple(f"{a:.6g} to {b:.6g}" for a, b in pairwise((self.lowest, *self.edges, self.highest)))

    def stratify(self, labels: Array) -> Array:
        return np.searchsorted(self._standardised(self.edges), labels)

    @property
    def width(self) -> int:
        return 2

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """The mean squared error. Learning the error's size adds to the gradient, and not to the value."""
        errors = logits[:, 0] - labels
        sizing = (logits[:, 1] - (errors.detach().abs() + _LEAST_ERROR).log()).square().mean()
        return errors.square().mean() + _SPREAD_WEIGHT * (sizing - sizing.detach())

    def activate(self, logits: "Tensor") -> "Tensor":
        import torch

        values = logits[:, :1] if self.zero is None else logits[:, :1].clamp(min=self.zero)
        return torch.cat([values, logits[:, 1:].clamp(*_LOG_SPREADS).exp()], 1)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        values, sizes = nodes.column(logits, 0), nodes.column(logits, 1)
        if self.zero is not None:
            values = nodes.add("Max", values, nodes.constant(self.zero, np.float32))
        sizes = nodes.add("Clip", sizes, *(nodes.constant(x, np.float32) for x in _LOG_SPREADS))
        return nodes.add("Concat", values, nodes.add("Exp", sizes), axis=1)

    def chance_loss(self, labels: Array, balanced: bool) -> float:
        weights = 1 / self.shares(labels)[self.stratify(labels)] if balanced else None
        return float(np.average(np.square(labels - np.average(labels, weights=weights)), weights=weights))

    def predict(self, probabilities: Array) -> Array:
        return probabilities[:, 0].astype(np.float64)

    def credit(self, predictions: Array, labels: Array) -> Array:
        return 1 - np.square(predictions - labels)

    def accuracy(self, predictions: Array, labels: Array, balanced: bool = False) -> float:
        """R^2. Labels that are all alike are given the variance of the source's."""
        return float(1 - np.square(predictions - labels).mean() / (labels.var() if np.ptp(labels) else 1))

    def log_losses(self, probabilities: Array, labels: Array) -> Array:
        return np.square(self.predict(probabilities) - labels)

    def certainty(self, probabilities: Array) -> Array:
        return -probabilities[:, 1]

    def columns(self, probabilities: Array) -> dict[str, Array]:
        centred, margins = probabilities.astype(np.float64).T * self.deviation
        values = centred + self.mean
        found = {"value": values, "low": values - margins, "high": values + margins}
        return found if self.zero is None else {name: x.clip(0) for name, x in found.items()}

    def measure(self, probabilities: Array, labels: Array, typed: Sequence[str] = ()) -> dict[str, Any]:
        errors, centred = (
            np.abs((predictions := self.predict(probabilities)) - labels),
            labels - labels.mean(),
        )
        terms = np.column_stack([errors**2, errors, centred, centred**2])
        coverage = float((errors <= probabilities[:, 1]).mean())
        return {
            "rmse": float(np.sqrt(np.square(errors).mean()) * self.deviation),
            "mae": float(errors.mean() * self.deviation),
            "r2": self.accuracy(predictions, labels),
            "coverage": coverage,
            "intervals": {
                "rmse": bootstrap(terms, lambda x: np.sqrt(x[0]) * self.deviation),
                "mae": bootstrap(terms, lambda x: x[1] * self.deviation),
                "r2": bootstrap(terms, lambda x: 1 - x[0] / (x[3] - x[2] ** 2 if np.ptp(labels) else 1)),
                "coverage": wilson(coverage, len(labels)),
            },
        }

    def score(self, metric: str, probabilities: Array, labels: Array) -> float:
        """1 less the square of that error, in the source's deviations."""
        errors = np.abs(self.predict(probabilities) - labels)
        return float(1 - (errors.mean() ** 2 if metric == "mae" else np.square(errors).mean()))

    def describe(self, labels: Array) -> str:
        return f"Its labels are numbers from {self.lowest:.6g} to {self.highest:.6g}, so this is regression."

    def guesses(self, probabilities: Array) -> list[str]:
        return [f"{name}: {x[0]:.4g}" for name, x in self.columns(probabilities[None]).items()]

    def tempered(self, probabilities: Array, temperature: float) -> Array:
        return probabilities * np.array([1, temperature], probabilities.dtype)

    def tempered_onnx(self, nodes: "Nodes", probabilities: str, temperature: float) -> str:
        return nodes.add("Mul", probabilities, nodes.constant([1, temperature], np.float32))

    def add_onnx_outputs(self, graph: "GraphProto") -> None:
        from shiftune_models.io.onnx_nodes import Nodes, batched

        nodes = Nodes("interval")
        wide = nodes.cast("probabilities", np.float64)
        for name, side in (("value", 0), ("low", -1), ("high", 1)):
            scaled = nodes.add("MatMul", wide, nodes.constant([self.unit, side * self.unit], np.float64))
            found = nodes.add("Add", scaled, nodes.constant(self.mean, np.float64))
            nodes.add(
                "Max", found, nodes.constant(-np.inf if self.zero is None else 0, np.float64), output=name
            )
            graph.output.append(batched(name, is_text=False))
        graph.node.extend(nodes)
