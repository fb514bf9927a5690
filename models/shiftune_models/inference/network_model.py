"""A network that torch runs."""

from typing import TYPE_CHECKING, Self

import safetensors.torch
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.inference.dense_model import DenseModel, runs_without_torch
from shiftune_models.inference.model import Device, Model
from shiftune_models.inputs.networks import build_network
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.network import Network
from shiftune_models.nets.runtime import RandomStream, dump_weights, placed
from shiftune_models.nets.tracing import trace
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto


class NetworkModel(Model):
    name = "network"

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        with RandomStream(0, torch.device("cpu")).active():  # The caller's random numbers stay as they are.
            network = build_network(config, task)
        network.load_state_dict(safetensors.torch.load(weights))
        return cls(placed(network, choose_device(device)).eval())

    def weights(self) -> bytes:
        return dump_weights(self.network)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        network = self.network
        if runs_without_torch(network.model, next(network.parameters()).device):
            # A trial then gives the very digits that its stored model will.
            state = {name: values.numpy() for name, values in network.state_dict().items()}
            return DenseModel(network.model, network.task, state).infer(samples, from_source, keep_features)
        return network.infer(samples, from_source, keep_features)

    def to_onnx(self, input_name: str) -> "ModelProto":
        activate = self.network.task.head.activate
        shape = self.network.input_shape
        return trace(self.network, lambda found: activate(found.logits), shape, input_name, "probabilities")

    def features_to_onnx(self, input_name: str) -> "ModelProto":
        return trace(self.network, lambda found: found.features, self.network.input_shape, input_name, "seen")
