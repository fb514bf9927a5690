"""Several models as one: a weighted mean of their calibrated probabilities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.torch
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.inference.model import Model
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class EnsembleModel(Model):
    name = "ensemble"

    config: Config
    task: Task
    models: list[Model]  # of the config's members

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self:
        from shiftune_models.inference.models import MODELS  # which holds this class

        parts: dict[int, tuple[str, dict[str, torch.Tensor]]] = {}
        for key, values in safetensors.torch.load(weights).items():
            number, name, own = key.split("/", 2)
            parts.setdefault(int(number), (name, {}))[1][own] = values
        models = [
            MODELS.find(parts[n][0]).load(
                config.of(member), task, safetensors.torch.save(parts[n][1]), device
            )
            for n, member in enumerate(config.members)
        ]
        return cls(config, task, models)

    def weights(self) -> bytes:
        return safetensors.torch.save(
            {
                f"{number}/{model.name}/{key}": values
                for number, model in enumerate(self.models)
                for key, values in safetensors.torch.load(model.weights()).items()
            }
        )

    @property
    def _shares(self) -> list[float]:
        total = sum(member.weight for member in self.config.members)
        return [member.weight / total for member in self.config.members]

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """The features are the first member's."""
        found = [x.infer(samples, from_source, keep_features and not n) for n, x in enumerate(self.models)]
        members = zip(found, self.config.members, self._shares, strict=True)
        terms = (share * self.task.tempered(x.probabilities, own.temperature) for x, own, share in members)
        return Inference(sum(terms, np.zeros(1)).astype(np.float32), found[0].features)

    def to_onnx(self, input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes

        nodes, terms = Nodes("ensemble"), []
        members = zip(self.models, self.config.members, self._shares, strict=True)
        for number, (model, member, share) in enumerate(members):
            read = input_name
            if (part := self.config.of(member).model) != self.config.model and part.offset is not None:
                ends = part.offset, part.offset + part.trained_shape[0]
                read = nodes.add("Slice", input_name, *(nodes.constant([x], np.int64) for x in (*ends, 1)))
            own = nodes.include(model.to_onnx(read), f"member{number}/")
            tempered = self.task.tempered_onnx(nodes, own, member.temperature)
            terms.append(nodes.add("Mul", tempered, nodes.constant(share, np.float32)))
        nodes.add("Sum", *terms, output="probabilities")
        return nodes.as_model(input_name, *self.config.model.trained_shape)
