"""A view of each domain, and then a linear model or trees. A prediction never depends on its batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy

from shiftune_models.arrays import Array, arrays_in, under
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inference.beyond import Trend, Widening, applied
from shiftune_models.inference.boosted import TreeHead
from shiftune_models.inference.forest import ForestHead
from shiftune_models.inference.model import Device, Model
from shiftune_models.inference.trees import Grove, HeadOfTrees
from shiftune_models.inputs import trained_kind
from shiftune_models.nets.extractor import Extractor
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:  # A served model does without.
    from onnx import ModelProto

    from shiftune_models.io.onnx_nodes import Nodes

_ROWS_AT_ONCE = 4096
_MOST_FEATURES = 256
_SHORTEST = 1e-12


@dataclass(frozen=True)
class View:
    """It gives ((x - centre) * scale) @ matrix, at one length. It uses float64, so that runtimes agree."""

    centre: Array
    scale: Array
    matrix: Array | None = None
    length: Array | None = None

    def __call__(self, samples: Array) -> Array:
        seen = (samples.astype(np.float64) - self.centre) * self.scale
        seen = seen if self.matrix is None else seen @ self.matrix
        if self.length is not None:
            seen = seen / np.sqrt(np.square(seen).sum(1, keepdims=True) + _SHORTEST) * self.length
        return seen.astype(np.float32)

    def to_onnx(self, nodes: "Nodes", samples: str) -> str:
        centred = applied(nodes, "Sub", nodes.cast(samples, np.float64), self.centre)
        seen = applied(nodes, "Mul", centred, self.scale)
        seen = seen if self.matrix is None else applied(nodes, "MatMul", seen, self.matrix)
        if self.length is not None:
            squares = nodes.add("ReduceSumSquare", seen, nodes.constant([1], np.int64))
            unit = nodes.add("Div", seen, nodes.add("Sqrt", applied(nodes, "Add", squares, _SHORTEST)))
            seen = applied(nodes, "Mul", unit, self.length)
        return nodes.cast(seen, np.float32)


@dataclass(frozen=True)
class LinearHead:
    coefficients: Array  # a column for each class
    intercepts: Array

    def logits(self, seen: Array) -> Array:
        return seen.astype(np.float64) @ self.coefficients + self.intercepts

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        products = applied(nodes, "MatMul", nodes.cast(seen, np.float64), self.coefficients)
        return nodes.cast(applied(nodes, "Add", products, self.intercepts), np.float32)


Head = LinearHead | TreeHead | ForestHead


@dataclass(frozen=True)
class LogLink:
    """It turns the logarithm of an amount into an encoded label."""

    zero: Array

    def __call__(self, logarithms: Array) -> Array:
        return np.exp(logarithms) + self.zero


@dataclass(frozen=True)
class Regressor:
    head: Head
    trend: Trend | None = None
    link: LogLink | None = None

    def __call__(self, seen: Array) -> Array:
        return self.values(seen, self.head.logits(seen))

    def values(self, seen: Array, logits: Array) -> Array:
        values = logits[:, -1] + self.trend(seen) if self.trend else logits[:, -1]
        return self.link(values) if self.link else values


def stored_head(**arrays: Array) -> Head:
    """Return the head that has these arrays as its fields."""
    if "roots" in arrays:
        return ForestHead(**arrays)
    return TreeHead(**arrays) if "text" in arrays else LinearHead(**arrays)


_PARTS: dict[str, Any] = {"source": View, "target": View, "head": stored_head}
_PARTS |= {"spread": stored_head, "link": LogLink, "trend": Trend, "widening": Widening}  # of a regression


@dataclass(frozen=True)
class SimpleModel(Model):
    name = "simple"

    described: ModelConfig
    task: Task
    source: View
    target: View
    head: Head
    spread: Head | None = None  # It gives the logarithm of a regression's usual error.
    link: LogLink | None = None
    extractor: Extractor | None = None
    trend: Trend | None = None  # A regression's head has learnt what this leaves.
    widening: Widening | None = None

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        arrays = safetensors.numpy.load(weights)
        stored = {name: under(f"{name}.", arrays) for name in _PARTS}
        parts = {name: _PARTS[name](**own) for name, own in stored.items() if own}
        extractor = trained_kind(config.model).networks.extractor(config.model)
        if extractor:
            extractor.state = under("extractor.", arrays)
        return cls(config.model, task, extractor=extractor, **parts)

    def weights(self) -> bytes:
        arrays = arrays_in({name: getattr(self, name) for name in _PARTS})
        arrays |= {f"extractor.{key}": x for key, x in self.extractor.state.items()} if self.extractor else {}
        return safetensors.numpy.save({key: np.ascontiguousarray(x) for key, x in arrays.items()})

    @property
    def uses_torch(self) -> bool:
        return self.extractor is not None

    @property
    def heads(self) -> list[Head]:
        return [self.head] if self.spread is None else [self.head, self.spread]

    def seen(self, samples: Array, from_source: bool = False) -> Array:
        rows = self.described.trained_part(samples)
        return (self.source if from_source else self.target)(self.extractor(rows) if self.extractor else rows)

    def logits(self, seen: Array, own: Array, spread: Array | None = None) -> Array:
        """Return the task's logits, given those that each of its `heads` has for these rows."""
        if spread is None:
            return own
        values, sizes = Regressor(self.head, self.trend, self.link).values(seen, own), spread[:, -1]
        return np.array([values, sizes + self.widening(seen) if self.widening else sizes]).T

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        outputs, features = [], []
        for start in range(0, len(samples), _ROWS_AT_ONCE):
            seen = self.seen(samples[start : start + _ROWS_AT_ONCE], from_source)
            logits = self.logits(seen, *(head.logits(seen) for head in self.heads))
            outputs.append(self.task.head.infer_array(logits))
            features.append(seen[:, : _MOST_FEATURES * keep_features].copy())
        return Inference(np.concatenate(outputs), np.concatenate(features))

    def to_onnx(self, input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes

        nodes = Nodes("simple")
        rows = self.extractor.to_onnx(nodes, input_name) if self.extractor else input_name
        seen = self.target.to_onnx(nodes, rows)
        logits = self.head.to_onnx(nodes, seen)
        if self.spread:
            values, sizes = (nodes.column(x, -1) for x in (logits, self.spread.to_onnx(nodes, seen)))
            if self.trend:
                values = nodes.add("Add", values, self.trend.to_onnx(nodes, seen))
            if self.link:
                zero = nodes.constant(self.link.zero, np.float32)
                values = nodes.add("Add", nodes.add("Exp", values), zero)
            if self.widening:
                sizes = nodes.add("Add", sizes, self.widening.to_onnx(nodes, seen))
            logits = nodes.add("Concat", values, sizes, axis=1)
        nodes.add("Identity", self.task.head.activate_onnx(nodes, logits), output="probabilities")
        return nodes.as_model(input_name, *self.described.trained_shape)


class Together:
    """It gives several models' outputs for a few samples, with one walk through all of their trees."""

    def __init__(self, models: Sequence[Model], task: Task) -> None:
        self._task = task
        self._models = models
        self._simple = {n: model for n, model in enumerate(models) if isinstance(model, SimpleModel)}
        heads = [
            (n, x) for n, model in self._simple.items() for x in model.heads if isinstance(x, HeadOfTrees)
        ]
        self._owners = [n for n, _ in heads]
        self._grove = Grove([head for _, head in heads]) if heads else None

    def outputs(self, samples: Array) -> list[Array]:
        seen = {n: model.seen(samples) for n, model in self._simple.items()}
        walked = iter(self._grove.logits([seen[n] for n in self._owners]) if self._grove else ())
        logits = []
        for n, model in self._simple.items():
            own = [next(walked) if isinstance(x, HeadOfTrees) else x.logits(seen[n]) for x in model.heads]
            logits.append(model.logits(seen[n], *own))
        outputs = self._task.head.infer_array(np.concatenate(logits)) if logits else np.zeros(0)
        found = {n: outputs[place * len(samples) :][: len(samples)] for place, n in enumerate(self._simple)}
        return [found[n] if n in found else x.infer(samples).outputs for n, x in enumerate(self._models)]
