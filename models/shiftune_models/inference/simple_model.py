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
from shiftune_models.inference.model import Model
from shiftune_models.inputs import trained_kind
from shiftune_models.nets.boosting import load_lightgbm
from shiftune_models.nets.extractor import Extractor
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:  # a served model does without
    from onnx import ModelProto

    from shiftune_models.io.onnx_nodes import Nodes

_ROWS, _MOST_FEATURES, _SHORTEST = 4096, 256, 1e-12
_PARTS = ("source", "target", "head", "spread", "link", "trend", "widening")


@dataclass(frozen=True)
class View:
    """((x - centre) * scale) @ matrix, brought to one length. In float64, so that every runtime agrees."""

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
    coefficients: Array  # a column a class
    intercepts: Array

    def logits(self, seen: Array) -> Array:
        return seen.astype(np.float64) @ self.coefficients + self.intercepts

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        products = applied(nodes, "MatMul", nodes.cast(seen, np.float64), self.coefficients)
        return nodes.cast(applied(nodes, "Add", products, self.intercepts), np.float32)


class TreeHead:
    def __init__(self, text: Array) -> None:
        """From the bytes of LightGBM's text format."""
        lightgbm = load_lightgbm()
        self.text = text
        try:
            self._booster = lightgbm.Booster(model_str=text.tobytes().decode())
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise RuntimeError(str(error)) from None

    def logits(self, seen: Array) -> Array:
        found = np.asarray(self._booster.predict(seen, raw_score=True, num_threads=torch.get_num_threads()))
        return found if found.ndim == 2 else np.column_stack([np.zeros_like(found), found])

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        model, splits, leaves = self._booster.dump_model(), list[tuple[Any, ...]](), list[tuple[Any, ...]]()
        each_round = model["num_tree_per_iteration"]
        for number, tree in enumerate(model["tree_info"]):
            queue = [tree["tree_structure"]]
            for index, node in enumerate(queue):
                if "leaf_value" in node:
                    splits.append((number, index, "LEAF", 0, 0.0, 0, 0))
                    leaves.append(
                        (number, index, number % each_round + (each_round == 1), node["leaf_value"])
                    )
                    continue
                test = "BRANCH_LEQ", node["split_feature"], _rounded_down(node["threshold"])
                splits.append((number, index, *test, len(queue), len(queue) + 1))
                queue += [node["left_child"], node["right_child"]]
        names = "treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"
        table: dict[str, Any] = {f"nodes_{x}": [row[n] for row in splits] for n, x in enumerate(names)}
        for n, name in enumerate(("treeids", "nodeids", "ids", "weights")):
            table[f"target_{name}"] = [float(row[n]) if name == "weights" else row[n] for row in leaves]
        width = max(each_round, 2)
        return nodes.add("TreeEnsembleRegressor", seen, domain="ai.onnx.ml", n_targets=width, **table)


def _rounded_down(threshold: float) -> float:
    """To float32, so that it parts the same float32 values."""
    near = np.float32(threshold)
    return float(near if float(near) <= threshold else np.nextafter(near, np.float32(-np.inf)))


Head = LinearHead | TreeHead


@dataclass(frozen=True)
class LogLink:
    """From the logarithm of an amount to an encoded label."""

    zero: Array

    def __call__(self, logarithms: Array) -> Array:
        return np.exp(logarithms) + self.zero


@dataclass(frozen=True)
class Values:
    """A regression's predictions."""

    head: Head
    trend: Trend | None
    link: LogLink | None

    def __call__(self, seen: Array) -> Array:
        values = self.head.logits(seen)[:, -1] + (self.trend(seen) if self.trend else 0)
        return self.link(values) if self.link else values


@dataclass(frozen=True)
class SimpleModel(Model):
    name = "simple"

    described: ModelConfig
    task: Task
    source: View
    target: View
    head: Head
    spread: Head | None = None  # of a regression: the logarithm of its usual error
    link: LogLink | None = None
    extractor: Extractor | None = None
    trend: Trend | None = None  # of a regression, whose head has learnt what this leaves
    widening: Widening | None = None

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self:
        parts: dict[str, dict[str, Array]] = {}
        for key, values in safetensors.numpy.load(weights).items():
            parts.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = values

        def head(own: dict[str, Array]) -> Head:
            return (TreeHead if "text" in own else LinearHead)(**own)

        if extractor := trained_kind(config.model).extractor(config.model):
            extractor.state = parts.get("extractor", {})
        return cls(
            *(config.model, task, View(**parts["source"]), View(**parts["target"]), head(parts["head"])),
            head(parts["spread"]) if "spread" in parts else None,
            LogLink(**parts["link"]) if "link" in parts else None,
            extractor,
            Trend(**parts["trend"]) if "trend" in parts else None,
            Widening(**parts["widening"]) if "widening" in parts else None,
        )

    def weights(self) -> bytes:
        parts = {name: vars(own) for name in _PARTS if (own := getattr(self, name))}
        parts |= {"extractor": self.extractor.state} if self.extractor else {}
        held = ((f"{name}.{key}", x) for name, part in parts.items() for key, x in part.items())
        return safetensors.numpy.save(
            {k: np.ascontiguousarray(x) for k, x in held if isinstance(x, np.ndarray)}
        )

    def logits(self, seen: Array) -> Array:
        if self.spread is None:
            return self.head.logits(seen)
        values, sizes = Values(self.head, self.trend, self.link)(seen), self.spread.logits(seen)[:, -1]
        return np.column_stack([values, sizes + self.widening(seen) if self.widening else sizes])

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        view, probabilities, features = self.source if from_source else self.target, [], []
        for start in range(0, len(samples), _ROWS):
            rows = self.described.trained_part(samples[start : start + _ROWS])
            seen = view(self.extractor(rows) if self.extractor else rows)
            probabilities.append(self.task.activate(torch.from_numpy(self.logits(seen))).float().numpy())
            features.append(seen[:, : _MOST_FEATURES * keep_features].copy())
        return Inference(np.concatenate(probabilities), np.concatenate(features))

    def to_onnx(self, input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes

        nodes = Nodes("simple")
        rows = self.extractor.to_onnx(nodes, input_name) if self.extractor else input_name
        logits = self.head.to_onnx(nodes, seen := self.target.to_onnx(nodes, rows))
        if self.spread:
            values, sizes = (nodes.column(x, -1) for x in (logits, self.spread.to_onnx(nodes, seen)))
            if self.trend:
                values = nodes.add("Add", values, self.trend.to_onnx(nodes, seen))
            if self.link:
                values = nodes.add(
                    "Add", nodes.add("Exp", values), nodes.constant(self.link.zero, np.float32)
                )
            if self.widening:
                sizes = nodes.add("Add", sizes, self.widening.to_onnx(nodes, seen))
            logits = nodes.add("Concat", values, sizes, axis=1)
        nodes.add("Identity", self.task.activate_onnx(nodes, logits), output="probabilities")
        return nodes.as_model(input_name, *self.described.trained_shape)
