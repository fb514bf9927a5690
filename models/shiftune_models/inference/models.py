"""The kinds of model, by the name that a model's folder gives, and the two that are made of others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, Member
from shiftune_models.inference.correction import Correction
from shiftune_models.inference.model import Model, NetworkModel
from shiftune_models.inference.own_model import OwnModel
from shiftune_models.inference.refit_reader import Reader
from shiftune_models.inference.scene_model import SceneModel
from shiftune_models.inference.simple_model import SimpleModel
from shiftune_models.inference.terms_model import TermsModel
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.nets.runtime import under
from shiftune_models.registry import Registry
from shiftune_models.tasks import refitting_of
from shiftune_models.tasks.base import Inference, Task

if TYPE_CHECKING:
    from onnx import ModelProto

_ROWS_AT_ONCE = 4096


def load_model(config: Config, task: Task, stored: tuple[str, bytes], device: torch.device) -> Model:
    """Return a stored model, from the name of its kind and its weights."""
    name, weights = stored
    return MODELS.find(name).load(config, task, weights, device)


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
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self:
        states = defaultdict[tuple[int, str], dict[str, torch.Tensor]](dict)
        for key, values in safetensors.torch.load(weights).items():
            number, name, own_key = key.split("/", 2)
            states[int(number), name][own_key] = values
        stored = {number: (name, safetensors.torch.save(state)) for (number, name), state in states.items()}
        members = all_members(config)
        models = [load_model(config.of(x), task, stored[n], device) for n, x in enumerate(members)]
        return cls(config, task, models)

    def weights(self) -> bytes:
        state = {
            f"{number}/{model.name}/{key}": values
            for number, model in enumerate(self.models)
            for key, values in safetensors.torch.load(model.weights()).items()
        }
        return safetensors.torch.save(state)

    @property
    def members(self) -> list[Member]:
        return all_members(self.config)[: len(self.models)]

    @property
    def _shares(self) -> list[float]:
        weights = [member.weight for member in self.members]
        return [weight / sum(weights) for weight in weights]

    @cached_property
    def whole(self) -> Model | None:
        """Return the one model that its members make, if they mix before they have outputs."""
        return self.models[0].mixed(self.models, self._shares)

    def sketch(self, samples: Array, from_source: bool = False, keep_features: bool = True) -> Inference:
        return (self.whole.sketch if self.whole else self.infer)(samples, from_source, keep_features)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        """The features are the first member's."""
        if self.whole:
            return self.whole.infer(samples, from_source, keep_features)
        found = [x.infer(samples, from_source, keep_features and not n) for n, x in enumerate(self.models)]
        pairs = zip(found, self.members, strict=True)
        outputs = [self.task.calibration.apply(x.outputs, member.temperature) for x, member in pairs]
        return Inference(self.task.outputs.average(outputs, self._shares), found[0].features)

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
    def load(cls, config: Config, task: Task, weights: bytes, device: torch.device) -> Self:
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

    def outputs(self, means: Array, before: Array) -> Array:
        """Return the task's outputs, from the correction's means and the members' outputs."""
        task = self.reader.task
        logits = refitting_of(task).logits(means, before)
        return task.calibration.apply(task.head.infer(torch.from_numpy(logits)), self.temperature)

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
    NetworkModel,
    SimpleModel,
    TermsModel,
    EnsembleModel,
    RefitModel,
    OwnModel,
    SceneModel,
    cure="Upgrade shiftune.",
)
