"""The kinds of model, by the name that a model's folder gives, and the two that are made of others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy

from shiftune_models.arrays import Array, under
from shiftune_models.configuration.config import Config, Member
from shiftune_models.inference.correction import Correction
from shiftune_models.inference.dense_model import DenseModel, runs_without_torch
from shiftune_models.inference.model import Device, Model
from shiftune_models.inference.refit_reader import Reader
from shiftune_models.inference.simple_model import SimpleModel, Together
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.registry import Registry
from shiftune_models.tasks import refitting_of
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto

_ROWS_AT_ONCE = 4096
_FEW_ROWS = 16


def load_model(config: Config, task: Task, stored: tuple[str, bytes], device: Device = None) -> Model:
    """Return a stored model, from the name of its kind and its weights."""
    name, weights = stored
    is_dense = name == DenseModel.name and runs_without_torch(config.model, device)
    return (DenseModel if is_dense else MODELS.find(name)).load(config, task, weights, device)


def student_of(config: Config) -> Member | None:
    """Return the further member that an ensemble's setting `student` calls for. It is no trial."""
    share = float(config.params.get("student", 0))
    if not share:
        return None
    method, params = kind_of(config.model).networks.student
    return Member(-1, _weight_for(share, config.members), method, dict(params), config.train.seed)


def _weight_for(share: float, others: Sequence[Member]) -> float:
    return sum(member.weight for member in others) * share / (1 - share)


def all_members(config: Config) -> list[Member]:
    """Return the config's members, then any student, and then any copy of the leader that a refit trains."""
    members = [*config.members, *filter(None, [student_of(config)])]
    share = kind_of(config.model).networks.refit_share if config.method == RefitModel.name else 0
    if share:
        leader = max(members, key=lambda member: member.weight)
        members.append(replace(leader, weight=_weight_for(share, members)))
    return members


@dataclass(frozen=True)
class EnsembleModel(Model):
    """It predicts a weighted mean of its members' calibrated predictions."""

    name = "ensemble"

    config: Config
    task: Task
    models: list[Model]  # one for each of `all_members`, or of the first ones while the rest are taught

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        states = defaultdict[tuple[int, str], dict[str, Array]](dict)
        for key, values in safetensors.numpy.load(weights).items():
            number, name, own_key = key.split("/", 2)
            states[int(number), name][own_key] = values
        stored = {number: (name, safetensors.numpy.save(state)) for (number, name), state in states.items()}
        members = all_members(config)
        models = [load_model(config.of(x), task, stored[n], device) for n, x in enumerate(members)]
        return cls(config, task, models)

    def weights(self) -> bytes:
        state = {
            f"{number}/{model.name}/{key}": values
            for number, model in enumerate(self.models)
            for key, values in safetensors.numpy.load(model.weights()).items()
        }
        return safetensors.numpy.save(state)

    @property
    def uses_torch(self) -> bool:
        return any(model.uses_torch for model in self.models)

    @cached_property
    def members(self) -> list[Member]:
        return all_members(self.config)[: len(self.models)]

    @cached_property
    def _shares(self) -> list[float]:
        weights = [member.weight for member in self.members]
        return [weight / sum(weights) for weight in weights]

    @cached_property
    def whole(self) -> Model | None:
        """Return the one model that its members make, if they mix before they have outputs."""
        return self.models[0].mixed(self.models, self._shares)

    @cached_property
    def _together(self) -> Together:
        return Together(self.models, self.task)

    def sketch(self, samples: Array, from_source: bool = False, keep_features: bool = True) -> Inference:
        return (self.whole.sketch if self.whole else self.infer)(samples, from_source, keep_features)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """The features are the first member's."""
        if self.whole:
            return self.whole.infer(samples, from_source, keep_features)
        if len(samples) <= _FEW_ROWS and not (from_source or keep_features):
            return Inference(
                self._mean(self._together.outputs(samples)), np.zeros((len(samples), 0), np.float32)
            )
        found = [x.infer(samples, from_source, keep_features and not n) for n, x in enumerate(self.models)]
        return Inference(self._mean([x.outputs for x in found]), found[0].features)

    def _mean(self, outputs: Sequence[Array]) -> Array:
        pairs = zip(outputs, self.members, strict=True)
        calibrated = [self.task.calibration.apply(own, member.temperature) for own, member in pairs]
        return self.task.outputs.average(calibrated, self._shares)

    def to_onnx(self, input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes

        if self.whole:
            return self.whole.to_onnx(input_name)
        nodes = Nodes("ensemble")
        terms = []
        members = zip(self.models, self.members, self._shares, strict=True)
        for number, (model, member, share) in enumerate(members):
            read = input_name
            part = self.config.of(member).model
            if part != self.config.model and part.offset is not None:  # It reads one of several backbones.
                ends = part.offset, part.offset + part.trained_shape[0]
                read = nodes.add("Slice", input_name, *(nodes.constant([x], np.int64) for x in (*ends, 1)))
            own = nodes.include(model.to_onnx(read), f"member{number}/")
            tempered = self.task.calibration.apply_onnx(nodes, own, member.temperature)
            terms.append(nodes.add("Mul", tempered, nodes.constant(share, np.float32)))
        nodes.add("Sum", *terms, output="probabilities")
        return nodes.as_model(input_name, *self.config.model.trained_shape)


def reader_of(members: EnsembleModel) -> Reader:
    config = members.config
    extractor = trained_kind(config.model).networks.extractor(config.model)
    return Reader(members, members.models[0], config, members.task, extractor)


@dataclass(frozen=True)
class RefitModel(Model):
    """It has learnt a few target labels, on top of an ensemble that has not."""

    name = "refit"

    reader: Reader
    correction: Correction
    temperature: float = 1.0  # It was fitted to the target's labels, so the config's stays 1.

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        arrays = safetensors.numpy.load(weights)
        reader = reader_of(EnsembleModel.load(config, task, arrays["members"].tobytes(), device))
        if reader.extractor:
            reader.extractor.state = under("extractor.", arrays)
        return cls(reader, Correction.from_arrays(arrays), arrays["temperature"].item())

    def weights(self) -> bytes:
        arrays, extractor = self.correction.to_arrays(), self.reader.extractor
        arrays |= {f"extractor.{key}": x for key, x in extractor.state.items()} if extractor else {}
        arrays["members"] = np.frombuffer(self.reader.members.weights(), np.uint8)
        arrays["temperature"] = np.array([self.temperature])
        return safetensors.numpy.save({key: np.ascontiguousarray(x) for key, x in arrays.items()})

    @property
    def uses_torch(self) -> bool:
        return self.reader.members.uses_torch

    def outputs(self, means: Array, before: Array) -> Array:
        """Return the task's outputs, from the correction's means and the members' outputs."""
        task = self.reader.task
        logits = refitting_of(task).logits(means, before)
        return task.calibration.apply(task.head.infer_array(logits), self.temperature)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """The labels say nothing of the source, so there the members answer. The features are theirs too."""
        members = self.reader.members
        if from_source:
            return members.infer(samples, from_source, keep_features)
        width, outputs, features = refitting_of(self.reader.task).width, [], []
        for start in range(0, len(samples), _ROWS_AT_ONCE):
            before, vectors = self.reader(samples[start : start + _ROWS_AT_ONCE], keep_features)
            outputs.append(self.outputs(self.correction(vectors, before.outputs[:, :width]), before.outputs))
            features.append(before.features[:, : None if keep_features else 0].copy())
        return Inference(np.concatenate(outputs), np.concatenate(features))

    def to_onnx(self, input_name: str) -> "ModelProto":
        from shiftune_models.io.onnx_nodes import Nodes

        nodes, task = Nodes("refit"), self.reader.task
        refitting = refitting_of(task)
        outputs, vectors = self.reader.to_onnx(nodes, input_name)
        means = nodes.add("Gather", outputs, nodes.constant(range(refitting.width), np.int64), axis=1)
        corrected = self.correction.to_onnx(nodes, vectors, means)
        found = task.head.activate_onnx(nodes, refitting.logits_onnx(nodes, corrected, outputs))
        found = task.calibration.apply_onnx(nodes, found, self.temperature)
        nodes.add("Identity", found, output="probabilities")
        return nodes.as_model(input_name, *self.reader.config.model.trained_shape)


MODELS = Registry[type[Model]](
    "model",
    SimpleModel,
    EnsembleModel,
    RefitModel,
    network=f"{__package__}.network_model:NetworkModel",
    terms=f"{__package__}.terms_model:TermsModel",
    function=f"{__package__}.own_model:OwnModel",
    scene=f"{__package__}.scene_model:SceneModel",
    cure="Upgrade shiftune.",
)
