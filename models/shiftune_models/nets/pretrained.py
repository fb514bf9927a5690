"""A library's network in shiftune's terms: with named stages, to be fine-tuned or frozen."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.data.batches import to_float
from shiftune_models.data.store import digest_of
from shiftune_models.nets.dense import dense
from shiftune_models.nets.layers import FEATURE_WIDTH, Layers
from shiftune_models.nets.normalisation import FixedNorm, adapt_batch_norms
from shiftune_models.nets.runtime import RandomStream, laid_out, without_tf32
from shiftune_models.nets.stages import find_stages, watching
from shiftune_models.nets.tracing import trace

if TYPE_CHECKING:
    from onnx import ModelProto

PART_LENGTH = 20.0  # of each joined backbone's features, so that none outweighs another
ENCODER_ROWS = 32  # fixed, since a sample's last digits can depend on the size of its batch
_LONG_SECONDS = 120  # of encoding on a CPU, which repay an export to ONNX Runtime
_ONNX_ROWS = 4  # ONNX Runtime keeps the memory of its largest batch


class Body(nn.Module):
    """Returns `pooled`, and where the network has spatial maps, its last four sizes as `stage1` onward."""

    def __init__(
        self, network: nn.Module, shape: Shape, weights: bytes | None, batch_norm: str = "joint"
    ) -> None:
        super().__init__()
        self.network = network
        if weights is not None:
            self.network.load_state_dict(safetensors.torch.load(weights))
        adapt_batch_norms(self.network, batch_norm)
        self._stages = find_stages(self.network, shape)

    def forward(self, inputs: Tensor) -> Layers:
        with watching(self.network, [stage.path for stage in self._stages.values()]) as seen:
            pooled = self.network(inputs)
        stages = {name: x.maps(seen[x.path].output) for name, x in self._stages.items() if x.path in seen}
        return stages | {"pooled": pooled}


class FineTuned(nn.Module):
    """A library's network is fine-tuned under a new bottleneck."""

    def __init__(self, body: nn.Module, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.body = body
        self.bottleneck = dense(width, FEATURE_WIDTH, recipe)

    def forward(self, inputs: Tensor) -> Layers:
        layers = self.body(inputs)
        return layers | {"features": self.bottleneck(layers["pooled"])}


class Encoder(nn.Module):
    """An encoder stands before the part that trains, runs once on each sample, and is stored with it."""

    def __init__(self, model: ModelConfig, weights: bytes) -> None:
        super().__init__()
        self.model = model
        self.weights = weights

    def parts(self) -> "list[Encoder]":
        """Return the encoders whose features stand side by side."""
        return [self]

    @cached_property
    def digest(self) -> str:
        """A store knows its weights by this name."""
        return digest_of(np.frombuffer(self.weights, np.uint8))

    def encode(self, samples: Array) -> Array:
        starts = range(0, len(samples), ENCODER_ROWS)
        with torch.no_grad(), without_tf32():
            return np.concatenate([self.encode_batch(samples[n : n + ENCODER_ROWS]) for n in starts])

    def encode_batch(self, samples: Array) -> Array:
        raise NotImplementedError

    def onnx_before(self, head: "ModelProto", input_name: str) -> "ModelProto":
        """Return one graph of this encoder and the `head`, which reads `features`."""
        raise NotImplementedError

    def onnx_feed(self, samples: Array, inputs: Sequence[str]) -> dict[str, Array]:
        """Return the inputs of that graph that only the encoder can make."""
        return {}

    def onnx_facts(self, inputs: Sequence[str]) -> dict[str, Any]:
        """Describe what a caller needs to make those inputs."""
        return {}


def _on_onnx_runtime(graph: "ModelProto") -> Callable[[Array], Array]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(samples: Array) -> Array:
        starts = range(0, len(samples), _ONNX_ROWS)
        parts = (to_float(torch.tensor(samples[n : n + _ONNX_ROWS])) for n in starts)
        return np.concatenate([session.run(None, {"samples": part.numpy()})[0] for part in parts])

    return run


class NetworkEncoder(Encoder):
    """Its `forward` gives named layers, and what trains reads `pooled`."""

    def encode(self, samples: Array) -> Array:
        """Long work on a CPU goes to ONNX Runtime, which is faster and differs only in the last digits."""
        if len(samples) <= ENCODER_ROWS or not next(self.buffers()).is_cpu:
            return super().encode(samples)
        started = time.process_time()
        first = super().encode(samples[:ENCODER_ROWS])
        seconds = (time.process_time() - started) / torch.get_num_threads()
        rest = samples[ENCODER_ROWS:]
        if seconds * len(rest) / ENCODER_ROWS > _LONG_SECONDS:
            with suppress(Exception):  # not every network exports, and torch does the same work
                run = _on_onnx_runtime(self._traced("samples"))
                if np.allclose(run(samples[:ENCODER_ROWS]), first, rtol=0, atol=1e-3 * abs(first).max()):
                    return np.concatenate([first, run(rest)])
        return np.concatenate([first, super().encode(rest)])

    def _traced(self, input_name: str) -> "ModelProto":
        return trace(self, itemgetter("pooled"), self.model.input_shape, input_name, "features")

    def encode_batch(self, samples: Array) -> Array:
        inputs = to_float(torch.tensor(samples, device=next(self.buffers()).device))
        return self(inputs)["pooled"].cpu().numpy().copy()

    def onnx_before(self, head: "ModelProto", input_name: str) -> "ModelProto":
        from onnx import compose, helper

        # onnx's `merge_models` ends with a check that refuses weights that are set aside.
        whole = self._traced(input_name)
        compose.add_prefix(whole, "backbone/", rename_inputs=False, inplace=True)
        graph = whole.graph
        graph.node.append(helper.make_node("Identity", [graph.output.pop().name], ["features"]))
        for part in ("node", "initializer", "output"):
            getattr(graph, part).extend(getattr(head.graph, part))
        domains = {opset.domain for opset in whole.opset_import}
        whole.opset_import.extend(opset for opset in head.opset_import if opset.domain not in domains)
        whole.functions.extend(head.functions)
        return whole


class FrozenBody(NetworkEncoder):
    def __init__(self, model: ModelConfig, weights: bytes, build: Callable[[ModelConfig], nn.Module]) -> None:
        super().__init__(model, weights)
        self.input_norm = FixedNorm(model.input_shape)
        if model.network.mean and model.network.std:
            self.input_norm.fix(model.network.mean, model.network.std)
        with RandomStream(0, torch.device("cpu")).active():  # leaves the caller's random numbers alone
            self.body = Body(build(model), model.input_shape, weights)
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor) -> Layers:
        layers = self.body(laid_out(self.input_norm(inputs)))
        if self.model.offset is None:
            return layers
        return layers | {"pooled": PART_LENGTH * functional.normalize(layers["pooled"])}


class JoinedBodies(NetworkEncoder):
    def __init__(self, model: ModelConfig, weights: bytes, parts: Iterable[Encoder]) -> None:
        super().__init__(model, weights)
        self.bodies = nn.ModuleList(parts)

    def parts(self) -> list[Encoder]:
        return [part for part in self.bodies if isinstance(part, Encoder)]

    def forward(self, inputs: Tensor) -> Layers:
        return {"pooled": torch.cat([part(inputs)["pooled"] for part in self.bodies], dim=1)}
