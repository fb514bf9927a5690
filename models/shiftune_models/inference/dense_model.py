"""A network of dense layers alone, as tables and vectors have. On a CPU it runs in NumPy, without torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy

from shiftune_models.arrays import Array, under
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inference.model import Device, Model
from shiftune_models.inputs import kind_of
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto

_ROWS_AT_ONCE = 512  # So many rows of a layer fit the processor's cache.
_BATCH_EPSILON, _ROW_EPSILON = 1e-5, 1e-4  # of torch's batch norm, and of `PerImageNorm`

Layer = tuple[Array, Array]  # a matrix with a column for each output, and the biases


def _layer_names(model: ModelConfig) -> tuple[str, ...]:
    backbone = kind_of(model).networks.backbones.get(model.backbone) if model.is_built_in else None
    return backbone.dense_layers if backbone else ()


def runs_without_torch(model: ModelConfig, device: Device) -> bool:
    """Such a network is too small to gain from a GPU, so it takes one only if it is told to."""
    return str(device or "cpu") == "cpu" and bool(_layer_names(model))


def _folded(stage: dict[str, Array], domain: str) -> Layer:
    """Return one of `nets.dense.dense` as a single layer, with any batch norm inside."""
    matrix, biases, norm = stage["1.weight"].T, stage["1.bias"], under("2.", stage)
    if not norm:
        return matrix, biases
    keys = (
        ("running_mean", "running_var")
        if "running_mean" in norm
        else (f"{domain}_mean", f"{domain}_variance")
    )
    mean, variance = (norm[key] for key in keys)
    factors = norm["weight"] / np.sqrt(variance + _BATCH_EPSILON)
    return matrix * factors, (biases - mean) * factors + norm["bias"]


@dataclass(frozen=True)
class DenseModel(Model):
    """It reads and writes the weights of a `NetworkModel`."""

    name = "network"
    uses_torch = False

    described: ModelConfig
    task: Task
    state: dict[str, Array]

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        model = cls(config.model, task, safetensors.numpy.load(weights))
        (first, _), *_, (last, _) = model._layers["target"]
        if (len(first), last.shape[1]) != (*config.model.input_shape, task.head.width):
            raise RuntimeError(f"They turn {len(first)} inputs into {last.shape[1]} outputs")
        return model

    def weights(self) -> bytes:
        return safetensors.numpy.save(self.state)

    @cached_property
    def _layers(self) -> dict[str, list[Layer]]:
        """Return each domain's layers, of which the head is the last."""
        stages = [under(f"backbone.{name}.", self.state) for name in _layer_names(self.described)]
        head = self.state["head.1.weight"].T, self.state["head.1.bias"]
        return {domain: [*(_folded(x, domain) for x in stages), head] for domain in ("source", "target")}

    def _normalised(self, rows: Array) -> Array:
        if "input_norm.mean" in self.state:
            return (rows - self.state["input_norm.mean"]) / self.state["input_norm.deviation"]
        centred = rows - rows.mean(axis=1, keepdims=True)
        return centred / np.sqrt(rows.var(axis=1, keepdims=True) + _ROW_EPSILON)

    @np.errstate(all="ignore")  # A run may have diverged, which its scores show.
    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        *hidden, head = self._layers["source" if from_source else "target"]
        logits, features = [], []
        for start in range(0, len(samples), _ROWS_AT_ONCE):
            values = self._normalised(samples[start : start + _ROWS_AT_ONCE].astype(np.float32, copy=False))
            for matrix, biases in hidden:
                values = values @ matrix
                values += biases
                np.maximum(values, 0, out=values)
            logits.append(values @ head[0] + head[1])
            features.append(values[:, : None if keep_features else 0].copy())
        return Inference(self.task.head.infer_array(np.concatenate(logits)), np.concatenate(features))

    def to_onnx(self, input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes

        nodes = Nodes("dense")

        def applied(operator: str, values: str, *constants: Array, **attributes: Any) -> str:
            return nodes.add(
                operator, values, *(nodes.constant(x, np.float32) for x in constants), **attributes
            )

        if "input_norm.mean" in self.state:
            centred = applied("Sub", input_name, self.state["input_norm.mean"])
            values = applied("Div", centred, self.state["input_norm.deviation"])
        else:
            ones = np.ones(self.described.input_shape)
            values = applied("LayerNormalization", input_name, ones, epsilon=_ROW_EPSILON)
        *hidden, head = self._layers["target"]
        for layer in hidden:
            values = nodes.add("Relu", applied("Gemm", values, *layer))
        found = self.task.head.activate_onnx(nodes, applied("Gemm", values, *head))
        nodes.add("Identity", found, output="probabilities")
        return nodes.as_model(input_name, *self.described.input_shape)
