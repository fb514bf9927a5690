"""What a run reads besides its config: data, pretrained weights and teachers, each an array in a store."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.torch

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.domains import Domains, Labelled
from shiftune_models.data.samples import Opened, leading_role
from shiftune_models.data.splits import prepare_domains
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, first_words
from shiftune_models.inference.column_profiles import ColumnProfile
from shiftune_models.inference.model_folder import (
    BACKBONE,
    DESCRIPTION,
    WEIGHTS,
    Description,
    read_description,
)
from shiftune_models.inference.profiles import stored_columns
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.inputs.networks import build_encoder, build_network
from shiftune_models.inputs.opening import check_contents, check_fit
from shiftune_models.io.joined_weights import join_weights
from shiftune_models.nets.factory import admit
from shiftune_models.nets.teacher import Teacher
from shiftune_models.tasks.strata import round_robin
from shiftune_models.validation.names import NamePrior

_NAMES_VERSION, _NAMED_ROWS = 1, 5000


@dataclass(frozen=True)
class StoredTeacher:
    name: str
    model: ModelConfig
    weights: str  # a digest
    trained: Description | None = None  # of a network that shiftune trained

    def build(self, open_array: OpenArray) -> Teacher:
        weights = open_array(self.weights).tobytes()
        if self.trained is None:
            return Teacher(self.name, build_encoder(self.model, weights), self.model.input_shape)
        network = build_network(self.trained.config, self.trained.task)
        network.load_state_dict(safetensors.torch.load(weights))
        return Teacher(self.name, network, self.model.input_shape)


@dataclass(frozen=True)
class PreparedData:
    domains: Domains
    backbone_weights: str | None = None  # a digest
    teachers: tuple[StoredTeacher, ...] = ()
    part_weights: Mapping[str, str] = field(default_factory=dict)  # of joined backbones, by label
    names: Array | None = None  # a row for each class: its name, among a backbone's features
    target_columns: ColumnProfile | None = None  # for the model's profile

    def weights_of(self, model: ModelConfig) -> str:
        weights = self.part_weights.get(model.label, self.backbone_weights)
        assert weights is not None
        return weights

    def hashes(self) -> dict[str, str]:
        weights = {"backbone": self.backbone_weights} if self.backbone_weights else {}
        teachers = {f"teacher{n}": teacher.weights for n, teacher in enumerate(self.teachers, 1)}
        return self.domains.hashes() | weights | teachers


def prepare_data(
    opened: Opened, data: DataConfig, model: ModelConfig, store: ArrayStore
) -> tuple[PreparedData, ModelConfig, list[str]]:
    """The arrays, the model with its whole architecture, and the ids of the target's rows."""
    kind, weights, parts = kind_of(model), None, {}
    if data.unknown_classes and not ({"source", "target"} <= set(opened) and trained_kind(model).is_flat):
        raise InputError(
            "data.unknown_classes needs a source and a target of tables, vectors or frozen features. For "
            "images, name a pretrained model.backbone, with model.frozen: true."
        )
    check_contents(opened[leading_role(opened)], model)
    check_fit((samples for role, samples in opened.items() if role != leading_role(opened)), model)
    if model.backbone in kind.backbones:
        if model.pretrained or model.frozen:
            raise InputError(
                f"{model.backbone} has no pretrained weights. Set pretrained and frozen to false."
            )
        model = replace(model, architecture={})
    elif model.joined:
        fetched = [kind.fetch(part) for part in model.parts()]
        parts = {part.label: _put(store, content) for part, content in fetched}
        model = replace(ModelConfig.joining([part for part, _ in fetched]), backbone=model.backbone)
        weights = joined_weights(parts, store)
    else:
        model, content = kind.fetch(model)
        weights = _put(store, content) if model.pretrained or model.frozen else None
    teachers = tuple(_store_teacher(name, model, store) for name in model.teachers)
    domains, target_ids = prepare_domains(opened, data, model, store)
    kind.check_encoded(
        {role: store.open(x.digest) for role, x in domains.by_role().items() if role in opened}
    )
    prepared = PreparedData(domains, weights, teachers, parts)
    if domains.target and "target" in opened:
        columns = stored_columns(model, opened["target"], target_ids, store.open(domains.target.digest))
        prepared = replace(prepared, target_columns=columns)
    return prepared, model, target_ids


def joined_weights(parts: Mapping[str, str], store: ArrayStore) -> str:
    """From each backbone's digest, by its label."""
    key = hashlib.sha256(json.dumps(list(parts.items())).encode()).hexdigest()
    if store.path(key).exists():
        return key
    content = join_weights({label: store.open(digest).tobytes() for label, digest in parts.items()})
    return store.put(np.frombuffer(content, np.uint8), key)


def with_names(prepared: PreparedData, model: ModelConfig, store: ArrayStore) -> PreparedData:
    """With the classes' names, if a backbone reads them. They are 0 in any other backbone's columns."""
    kind, task = kind_of(model), prepared.domains.labelled.task
    readers = [part for part in model.parts() if kind.reads_names(part)]
    if not (readers and model.frozen and task.has_classes):
        return prepared
    part = readers[0]
    key = hashlib.sha256(
        json.dumps([_NAMES_VERSION, prepared.weights_of(part), task.strata]).encode()
    ).hexdigest()
    if not store.path(key).exists():
        try:
            store.put(kind.name_vectors(part, task.strata), key)
        except Exception as error:  # such as a folder without its tokenizer
            raise InputError(
                f"{part.backbone} cannot read the classes' names ({first_words(error)}). Give it its "
                "tokenizer, or set model.class_names: false."
            ) from error
    names = np.zeros((len(task.strata), *model.trained_shape), np.float32)
    part.trained_part(names)[:] = store.open(key)
    return replace(prepared, names=names)


def name_prior(model: ModelConfig, prepared: PreparedData, open_array: OpenArray) -> NamePrior | None:
    """Once the prepared data is features. None where they are not those of a backbone that reads names."""
    if prepared.names is None:
        return None
    source = prepared.domains.labelled
    rows = source.training_rows[round_robin(source.strata[source.training_rows])[:_NAMED_ROWS]]
    features = model.trained_part(open_array(source.digest))[rows]
    return NamePrior.fit(model.trained_part(prepared.names), features, source.labels[rows])


def _put(store: ArrayStore, content: bytes) -> str:
    return store.put(np.frombuffer(content, np.uint8))


def _store_teacher(name: str, student: ModelConfig, store: ArrayStore) -> StoredTeacher:
    folder, kind = Path(name), kind_of(student)
    if (folder / DESCRIPTION).is_file():
        model = (described := read_description(folder)).config.model
        if not (own := kind_of(model)).has_feature_maps:
            raise InputError(
                f"The teacher {name} reads {own.name}, so it has no spatial feature maps to teach."
            )
        admit(model, student.factory)
        weights = _put(store, (folder / (BACKBONE if model.frozen else WEIGHTS)).read_bytes())
        return StoredTeacher(folder.name, model, weights, None if model.frozen else described)
    if name in kind.backbones:
        raise InputError(f"The teacher {name} has no pretrained weights. Train a model, and name its folder.")
    model, content = kind.fetch(kind.teacher(name, student))
    return StoredTeacher(folder.name, model, _put(store, content))


def with_target_train(
    prepared: PreparedData, samples: Array, labels: Array, store: ArrayStore
) -> PreparedData:
    """With these target samples among the labelled ones. Those that have a label keep it."""
    domains, weights = prepared.domains, None
    if given := domains.target_train:
        own = store.open(given.digest)[given.training_rows]
        labelled = {sample.tobytes() for sample in own}
        is_free = np.array([sample.tobytes() not in labelled for sample in samples])
        samples = np.concatenate([own, samples[is_free]])
        labels = np.concatenate([given.labels[given.training_rows], labels[is_free]])
        if given.weights is not None:
            weights = np.concatenate([given.weights[given.training_rows], np.ones(is_free.sum())])
    joined = Labelled(
        store.put(samples), labels, np.zeros(len(labels), bool), domains.labelled.task, column_weights=weights
    )
    return replace(prepared, domains=replace(domains, target_train=joined))
