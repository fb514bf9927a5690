"""What a model is: it predicts, saves, loads and exports. A `Predictor` adds the reading of users' data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import safetensors.torch
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.inputs.networks import build_network
from shiftune_models.nets.network import Network
from shiftune_models.nets.runtime import RandomStream, dump_weights, placed
from shiftune_models.nets.tracing import trace
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto


class Model(ABC):
    """It reads encoded samples, or a frozen backbone's features of them."""

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self: ...

    @abstractmethod
    def weights(self) -> bytes:
        """Return them as safetensors, and never as a pickle."""

    @abstractmethod
    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference: ...

    def sketch(self, samples: Array, from_source: bool = False, keep_features: bool = True) -> Inference:
        """Return outputs that are only to be scored, and so may be coarser."""
        return self.infer(samples, from_source, keep_features)

    @abstractmethod
    def to_onnx(self, input_name: str) -> "ModelProto":
        """Return a graph with a free batch size, and the one output `probabilities`."""

    def mixed(self, models: Sequence["Model"], shares: Sequence[float]) -> "Model | None":
        """Return one model made of these, which are like itself, or None if their outputs are averaged."""
        return None


class NetworkModel(Model):
    name = "network"

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self:
        with RandomStream(0, torch.device("cpu")).active():  # The caller's random numbers stay as they are.
            network = build_network(config, task)
        network.load_state_dict(safetensors.torch.load(weights))
        return cls(placed(network, device).eval())

    def weights(self) -> bytes:
        return dump_weights(self.network)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        return self.network.infer(samples, from_source, keep_features)

    def to_onnx(self, input_name: str) -> "ModelProto":
        activate = self.network.task.head.activate
        shape = self.network.input_shape
        return trace(self.network, lambda found: activate(found.logits), shape, input_name, "probabilities")

    def features_to_onnx(self, input_name: str) -> "ModelProto":
        return trace(self.network, lambda found: found.features, self.network.input_shape, input_name, "seen")
