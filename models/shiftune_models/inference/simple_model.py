"""A view of each domain, and then a linear model or trees. A prediction never depends on its batch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inference.beyond import Trend, Widening, applied
from shiftune_models.inference.forest import ForestHead, rounded_down
from shiftune_models.inference.model import Model
from shiftune_models.inputs import trained_kind
from shiftune_models.nets.boosting import load_lightgbm
from shiftune_models.nets.extractor import Extractor
from shiftune_models.nets.runtime import under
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


class TreeHead:
    def __init__(self, text: Array, offsets: Array | None = None) -> None:
        """`text` holds the bytes of LightGBM's text format. Any `offsets` are added to its logits."""
        lightgbm = load_lightgbm()
        self.text = text
        self.offsets = offsets
        try:
            self._booster = lightgbm.Booster(model_str=text.tobytes().decode())
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise RuntimeError(str(error)) from None

    def logits(self, seen: Array) -> Array:
        found = np.asarray(self._booster.predict(seen, raw_score=True, num_threads=torch.get_num_threads()))
        if self.offsets is not None:
            return found + self.offsets
        return found if found.ndim == 2 else np.column_stack([np.zeros_like(found), found])

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        model = self._booster.dump_model()
        each_round = model["num_tree_per_iteration"]
        splits: list[tuple[Any, ...]] = []
        leaves: list[tuple[Any, ...]] = []
        for number, tree in enumerate(model["tree_info"]):
            output = (
                1 if each_round == 1 else number % each_round
            )  # As in `logits`, a single one comes second.
            queue = [tree["tree_structure"]]
            for index, node in enumerate(queue):
                if "leaf_value" in node:
                    splits.append((number, index, "LEAF", 0, 0.0, 0, 0))
                    leaves.append((number, index, output, float(node["leaf_value"])))
                else:
                    threshold = rounded_down(np.array(node["threshold"], np.float64)).item()
                    test = "BRANCH_LEQ", node["split_feature"], threshold
                    splits.append((number, index, *test, len(queue), len(queue) + 1))
                    queue += [node["left_child"], node["right_child"]]
        of_splits = "treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"
        of_leaves = "treeids", "nodeids", "ids", "weights"
        table: dict[str, Any] = {f"nodes_{x}": [row[n] for row in splits] for n, x in enumerate(of_splits)}
        table |= {f"target_{x}": [row[n] for row in leaves] for n, x in enumerate(of_leaves)}
        table |= {} if self.offsets is None else {"base_values": self.offsets.tolist()}
        width = max(each_round, 2)
        return nodes.add("TreeEnsembleRegressor", seen, domain="ai.onnx.ml", n_targets=width, **table)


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
        values = self.head.logits(seen)[:, -1] + (self.trend(seen) if self.trend else 0)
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
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self:
        arrays = safetensors.numpy.load(weights)
        stored = {name: under(f"{name}.", arrays) for name in _PARTS}
        parts = {name: _PARTS[name](**own) for name, own in stored.items() if own}
        extractor = trained_kind(config.model).networks.extractor(config.model)
        if extractor:
            extractor.state = under("extractor.", arrays)
        return cls(config.model, task, extractor=extractor, **parts)

    def weights(self) -> bytes:
        parts = {name: vars(getattr(self, name)) for name in _PARTS if getattr(self, name)}
        parts |= {"extractor": self.extractor.state} if self.extractor else {}
        held = ((f"{name}.{key}", x) for name, part in parts.items() for key, x in part.items())
        return safetensors.numpy.save(
            {k: np.ascontiguousarray(x) for k, x in held if isinstance(x, np.ndarray)}
        )

    def logits(self, seen: Array) -> Array:
        if self.spread is None:
            return self.head.logits(seen)
        values, sizes = Regressor(self.head, self.trend, self.link)(seen), self.spread.logits(seen)[:, -1]
        return np.column_stack([values, sizes + self.widening(seen) if self.widening else sizes])

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        view = self.source if from_source else self.target
        outputs, features = [], []
        for start in range(0, len(samples), _ROWS_AT_ONCE):
            rows = self.described.trained_part(samples[start : start + _ROWS_AT_ONCE])
            seen = view(self.extractor(rows) if self.extractor else rows)
            outputs.append(self.task.head.infer(torch.from_numpy(self.logits(seen))))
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
