"""A model that has learnt a few target labels, on top of an ensemble that has not."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.inference.correction import Correction
from shiftune_models.inference.model import Model, NetworkModel
from shiftune_models.inputs import trained_kind
from shiftune_models.nets.extractor import Extractor
from shiftune_models.nets.runtime import under
from shiftune_models.tasks import refitting_of
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto

    from shiftune_models.inference.models import EnsembleModel
    from shiftune_models.io.onnx_nodes import Nodes

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Reader:
    """It gives the members' mean output, and a vector for each sample.

    The vector is what a simple learner would read. Where none could, it is the first member's features, or
    else the output itself.
    """

    members: "EnsembleModel"
    extractor: Extractor | None

    @classmethod
    def of(cls, members: "EnsembleModel") -> Self:
        model = members.config.model
        return cls(members, trained_kind(model).networks.extractor(model))

    @property
    def reads_samples(self) -> bool:
        return trained_kind(self.members.config.model).networks.suits_simple_learners

    @property
    def _network(self) -> NetworkModel | None:
        first = self.members.models[0]
        return first if isinstance(first, NetworkModel) and not self.reads_samples else None

    def vectors(self, samples: Array) -> Array:
        """Return the vectors alone, if it `reads_samples`."""
        rows = self.members.config.model.trained_part(samples)
        return self.extractor(rows) if self.extractor else rows

    def __call__(self, samples: Array, keep_features: bool = False) -> tuple[Inference, Array]:
        found = self.members.infer(samples, keep_features=keep_features or bool(self._network))
        if self.reads_samples:
            return found, self.vectors(samples)
        return found, found.features if self._network else found.outputs

    def to_onnx(self, nodes: "Nodes", samples: str) -> tuple[str, str]:
        outputs = nodes.include(self.members.to_onnx(samples), "members/")
        if self.reads_samples:
            return outputs, self.extractor.to_onnx(nodes, samples) if self.extractor else samples
        if self._network:
            return outputs, nodes.include(self._network.features_to_onnx(samples), "vectors/")
        return outputs, outputs


@dataclass(frozen=True)
class RefitModel(Model):
    name = "refit"

    reader: Reader
    correction: Correction
    temperature: float = 1.0  # It was fitted to the target's labels, so the config's stays 1.

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self:
        from shiftune_models.inference.models import EnsembleModel  # That module lists this class.

        arrays = safetensors.numpy.load(weights)
        reader = Reader.of(EnsembleModel.load(config, task, arrays["members"].tobytes(), device))
        if reader.extractor:
            reader.extractor.state = under("extractor.", arrays)
        return cls(reader, Correction.from_arrays(arrays), arrays["temperature"].item())

    def weights(self) -> bytes:
        arrays, extractor = self.correction.to_arrays(), self.reader.extractor
        arrays |= {f"extractor.{key}": x for key, x in extractor.state.items()} if extractor else {}
        arrays["members"] = np.frombuffer(self.reader.members.weights(), np.uint8)
        arrays["temperature"] = np.array([self.temperature])
        return safetensors.numpy.save({key: np.ascontiguousarray(x) for key, x in arrays.items()})

    def outputs(self, means: Array, before: Array) -> Array:
        """Return the task's outputs, from the correction's means and the members' outputs."""
        task = self.reader.members.task
        logits = refitting_of(task).logits(means, before)
        return task.calibration.apply(task.head.infer(torch.from_numpy(logits)), self.temperature)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """The labels say nothing of the source, so there the members answer. The features are theirs too."""
        members = self.reader.members
        if from_source:
            return members.infer(samples, from_source, keep_features)
        width, outputs, features = refitting_of(members.task).width, [], []
        for start in range(0, len(samples), _ROWS_AT_ONCE):
            before, vectors = self.reader(samples[start : start + _ROWS_AT_ONCE], keep_features)
            outputs.append(self.outputs(self.correction(vectors, before.outputs[:, :width]), before.outputs))
            features.append(before.features[:, : None if keep_features else 0].copy())
        return Inference(np.concatenate(outputs), np.concatenate(features))

    def to_onnx(self, input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes

        nodes, task = Nodes("refit"), self.reader.members.task
        refitting = refitting_of(task)
        outputs, vectors = self.reader.to_onnx(nodes, input_name)
        means = nodes.add("Gather", outputs, nodes.constant(range(refitting.width), np.int64), axis=1)
        corrected = self.correction.to_onnx(nodes, vectors, means)
        found = task.head.activate_onnx(nodes, refitting.logits_onnx(nodes, corrected, outputs))
        found = task.calibration.apply_onnx(nodes, found, self.temperature)
        nodes.add("Identity", found, output="probabilities")
        return nodes.as_model(input_name, *self.reader.members.config.model.trained_shape)
