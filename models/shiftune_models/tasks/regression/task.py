"""The task itself. Labels and predictions are standardised, and only the user sees their own units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.intervals import bootstrap, effective_count, wilson
from shiftune_models.tasks.regression.floors import find_floor
from shiftune_models.tasks.regression.labels import are_measurements, read_values
from shiftune_models.tasks.strata import or_ones

if TYPE_CHECKING:
    from onnx import GraphProto
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

_STRATA = 5
_FARTHEST_ORIGIN = 6  # in deviations. Labels farther from 0 hardly show whether they grow by factors.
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
    floor: float | None = 0.0  # It holds only if no label lies below it.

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
        return np.format_float_positional(value + 0.0, 15, fractional=False, trim="-")

    @property
    def unit(self) -> float:
        return self.deviation

    find_floor = staticmethod(find_floor)

    def with_floor(self, floor: float | None) -> Self:
        return replace(self, floor=floor)

    @property
    def _least_value(self) -> float:
        return self.floor if self.floor is not None and self.lowest >= self.floor else -np.inf

    @property
    def least(self) -> float | None:
        """Return the encoded floor, if it holds."""
        return float(self._standardised(self._least_value)) if np.isfinite(self._least_value) else None

    @property
    def zero(self) -> float | None:
        """Without a floor it is the lowest label, so that the origin of the labels' scale cannot matter."""
        return float(self._standardised(self.lowest)) if self.floor is None else self.least

    def origin(self, labels: Array) -> float | None:
        origin = float(self._standardised(0))
        return origin if -_FARTHEST_ORIGIN < origin <= labels.min() else None

    @property
    def strata(self) -> tuple[str, ...]:
        return tuple(
            f"{a} to {b}" for a, b in pairwise(self._written(self.lowest, *self.edges, self.highest))
        )

    def _written(self, *values: float) -> list[str]:
        """Return them with six digits, or with as many as it takes to tell the strata apart."""
        size = max(abs(self.lowest), abs(self.highest)) / (self.highest - self.lowest)
        digits = 6 if size < 1e4 else min(4 + int(np.log10(size)), 17)
        return [f"{value:.{digits}g}" for value in values]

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

        values = logits[:, :1] if self.least is None else logits[:, :1].clamp(min=self.least)
        return torch.cat([values, logits[:, 1:].clamp(*_LOG_SPREADS).exp()], 1)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        values, sizes = nodes.column(logits, 0), nodes.column(logits, 1)
        if self.least is not None:
            values = nodes.add("Max", values, nodes.constant(self.least, np.float32))
        sizes = nodes.add("Clip", sizes, *(nodes.constant(x, np.float32) for x in _LOG_SPREADS))
        return nodes.add("Concat", values, nodes.add("Exp", sizes), axis=1)

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        if balanced:
            weights = or_ones(weights, labels) / self.shares(labels, weights)[self.stratify(labels)]
        return float(np.cov(labels, aweights=weights, bias=True))

    def predict(self, probabilities: Array) -> Array:
        return probabilities[:, 0].astype(np.float64)

    def credit(self, predictions: Array, labels: Array) -> Array:
        return 1 - np.square(predictions - labels)

    def accuracy(
        self, predictions: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        """R^2. Labels that are all alike are given the variance of the source's."""
        error = np.average(np.square(predictions - labels), weights=weights)
        return float(1 - error / (np.cov(labels, aweights=weights, bias=True) if np.ptp(labels) else 1))

    def log_losses(self, probabilities: Array, labels: Array) -> Array:
        return np.square(self.predict(probabilities) - labels)

    def certainty(self, probabilities: Array) -> Array:
        return -probabilities[:, 1]

    def columns(self, probabilities: Array) -> dict[str, Array]:
        centred, margins = probabilities.astype(np.float64).T * self.deviation
        values = centred + self.mean
        found = {"value": values, "low": values - margins, "high": values + margins}
        return {name: x.clip(self._least_value) for name, x in found.items()}

    def measure(
        self, probabilities: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        predictions = self.predict(probabilities)
        errors = np.abs(predictions - labels)
        weights = or_ones(weights, labels)
        centred = labels - np.average(labels, weights=weights)
        terms = np.column_stack([errors**2, errors, centred, centred**2])
        is_covered = errors <= probabilities[:, 1]
        if self.least is not None:  # No interval reaches below the floor.
            is_covered &= labels >= self.least
        coverage = float(np.average(is_covered, weights=weights))
        figures: dict[str, Callable[[Array], Array]] = {
            "rmse": lambda x: np.sqrt(x[0]) * self.deviation,
            "mae": lambda x: x[1] * self.deviation,
            "r2": lambda x: 1 - x[0] / (x[3] - x[2] ** 2 if np.ptp(labels) else 1),
        }
        means = np.average(terms, axis=0, weights=weights)
        intervals = {name: bootstrap(terms, figure, weights) for name, figure in figures.items()}
        return {
            **{name: float(figure(means)) for name, figure in figures.items()},
            "coverage": coverage,
            "intervals": intervals | {"coverage": wilson(coverage, effective_count(weights))},
        }

    def score(self, metric: str, probabilities: Array, labels: Array, weights: Array | None = None) -> float:
        """1 less the square of that error, in the source's deviations."""
        errors = np.abs(self.predict(probabilities) - labels)
        power = 1 if metric == "mae" else 2
        return float(1 - np.average(errors**power, weights=weights) ** (2 / power))

    def describe(self, labels: Array) -> str:
        lowest, highest = self._written(self.lowest, self.highest)
        return f"Its labels are numbers from {lowest} to {highest}, so this is regression."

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
            nodes.add("Max", found, nodes.constant(self._least_value, np.float64), output=name)
            graph.output.append(batched(name, is_text=False))
        graph.node.extend(nodes)
