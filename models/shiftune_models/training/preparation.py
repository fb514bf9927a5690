"""What a run reads besides its config: data, pretrained weights and teachers, each an array in a store."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from threadpoolctl import threadpool_limits

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.domains import Domains, Labelled, distinct_rows
from shiftune_models.data.samples import Opened, leading_role
from shiftune_models.data.splits import prepare_domains
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, first_words
from shiftune_models.inference import model_folder
from shiftune_models.inference.column_profiles import ColumnProfile
from shiftune_models.inference.profiles import stored_columns
from shiftune_models.inputs import find_descriptors, kind_of, reads_names, trained_kind
from shiftune_models.inputs.networks import build_encoder, build_network, fetch_backbone
from shiftune_models.inputs.opening import check_contents, check_fit
from shiftune_models.io.joined_weights import join_weights
from shiftune_models.methods.matching import Teacher
from shiftune_models.methods.simple import Names
from shiftune_models.nets.factory import admit
from shiftune_models.tasks.strata import round_robin
from shiftune_models.validation.names import NamePrior

_NAMES_VERSION = 1
_NAMED_ROWS = 5000
_GUESSED_ROWS = 10_000  # of a domain


@dataclass(frozen=True)
class StoredTeacher:
    name: str
    model: ModelConfig
    weights: str  # a digest
    trained: model_folder.Description | None = None  # of a network that shiftune trained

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
    target_labels: Mapping[int, Any] = field(default_factory=dict)  # by row. Only `refit` reads them.
    styled: Mapping[str, str] = field(default_factory=dict)  # the digest of the source in each further style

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
    """Return the arrays, the model with its whole architecture, and the ids of the target's rows."""
    kind = kind_of(model)
    reads_vectors = trained_kind(model).networks.suits_simple_learners
    if data.unknown_classes and not ({"source", "target"} <= set(opened) and reads_vectors):
        raise InputError(
            "data.unknown_classes needs a source and a target of tables, vectors or frozen features. For "
            "images, name a pretrained model.backbone, with model.frozen: true."
        )
    check_contents(opened[leading_role(opened)], model)
    check_fit((samples for role, samples in opened.items() if role != leading_role(opened)), model)
    weights, parts = None, {}
    if model.backbone in kind.networks.backbones:
        if model.pretrained or model.frozen:
            raise InputError(
                f"{model.backbone} has no pretrained weights. Set pretrained and frozen to false."
            )
        model = replace(model, architecture={})
    elif model.joined:
        fetched = [fetch_backbone(part) for part in model.parts()]
        parts = {part.label: _put(store, content) for part, content in fetched}
        model = replace(ModelConfig.joining([part for part, _ in fetched]), backbone=model.backbone)
        weights = joined_weights(parts, store)
    else:
        model, content = fetch_backbone(model)
        weights = _put(store, content) if model.pretrained or model.frozen else None
    teachers = tuple(_store_teacher(name, model, store) for name in model.teachers)
    domains, target_ids = prepare_domains(opened, data, model, store)
    encoded = {role: store.open(x.digest) for role, x in domains.by_role().items() if role in opened}
    kind.encoding.check_encoded(encoded)
    columns = None
    if domains.target and "target" in opened:
        columns = stored_columns(model, opened["target"], target_ids, encoded["target"])
    return PreparedData(domains, weights, teachers, parts, target_columns=columns), model, target_ids


def joined_weights(parts: Mapping[str, str], store: ArrayStore) -> str:
    """Return the digest of several backbones' weights, from each one's digest by its label."""
    key = _key(list(parts.items()))
    if store.path(key).exists():
        return key
    content = join_weights({label: store.open(digest).tobytes() for label, digest in parts.items()})
    return store.put(np.frombuffer(content, np.uint8), key)


def with_names(prepared: PreparedData, model: ModelConfig, store: ArrayStore) -> PreparedData:
    """Add the classes' names, if a backbone reads them. They are 0 in any other backbone's columns."""
    reader = kind_of(model).class_names
    task = prepared.domains.labelled.task
    classes = task.labels.classes
    part = next(filter(reads_names, model.parts()), None)
    if not (reader and part and model.frozen and Names.suits(task.name)):
        return prepared
    key = _key([_NAMES_VERSION, prepared.weights_of(part), classes])
    if not store.path(key).exists():
        try:
            store.put(reader.name_vectors(part, classes), key)
        except Exception as error:  # such as a folder without its tokenizer
            raise InputError(
                f"{part.backbone} cannot read the classes' names ({first_words(error)}). Give it its "
                "tokenizer, or set model.class_names: false."
            ) from error
    names = np.zeros((len(classes), *model.trained_shape), np.float32)
    part.trained_part(names)[:] = store.open(key)
    return replace(prepared, names=names)


def name_prior(model: ModelConfig, prepared: PreparedData, open_array: OpenArray) -> NamePrior | None:
    """Return None unless a backbone reads names. The prepared data has to be its features already."""
    if prepared.names is None:
        return None
    source = prepared.domains.labelled
    rows = spread_rows(source, _NAMED_ROWS)
    features = model.trained_part(open_array(source.digest))[rows]
    return NamePrior.fit(model.trained_part(prepared.names), features, source.labels[rows])


def spread_rows(labelled: Labelled, most: int) -> Array:
    """Return up to `most` of the training rows, taking one of each stratum in turn."""
    rows = labelled.training_rows
    return rows[round_robin(labelled.strata[rows])[:most]]


def _key(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _put(store: ArrayStore, content: bytes) -> str:
    return store.put(np.frombuffer(content, np.uint8))


def _store_teacher(name: str, student: ModelConfig, store: ArrayStore) -> StoredTeacher:
    folder = Path(name)
    kind = kind_of(student)
    if (folder / model_folder.DESCRIPTION).is_file():
        described = model_folder.read_description(folder)
        model = described.config.model
        if not kind_of(model).teacher:
            raise InputError(
                f"The teacher {name} reads {model.kind}, so it has no spatial feature maps to teach."
            )
        admit(model, student.factory)
        file = folder / (model_folder.BACKBONE if model.frozen else model_folder.WEIGHTS)
        weights = _put(store, file.read_bytes())
        return StoredTeacher(folder.name, model, weights, None if model.frozen else described)
    if name in kind.networks.backbones:
        raise InputError(f"The teacher {name} has no pretrained weights. Train a model, and name its folder.")
    if not kind.teacher:
        raise InputError(f"A teacher teaches spatial feature maps, and {kind.name} have none.")
    model, content = fetch_backbone(kind.teacher(name, student))
    return StoredTeacher(folder.name, model, _put(store, content))


def with_target_train(
    prepared: PreparedData, samples: Array, labels: Array, store: ArrayStore
) -> PreparedData:
    """Add these target samples to the labelled ones. Those that have a label keep it."""
    domains = prepared.domains
    given = prepared.domains.target_train
    weights = None
    if given:
        own = store.open(given.digest)[given.training_rows]
        labelled = {sample.tobytes() for sample in own}
        is_free = np.array([sample.tobytes() not in labelled for sample in samples])
        samples = np.concatenate([own, samples[is_free]])
        labels = np.concatenate([given.labels[given.training_rows], labels[is_free]])
        if given.weights is not None:
            weights = np.concatenate([given.weights[given.training_rows], np.ones(is_free.sum())])
    held_out = np.zeros(len(labels), bool)
    joined = Labelled(store.put(samples), labels, held_out, domains.labelled.task, column_weights=weights)
    return replace(prepared, domains=replace(domains, target_train=joined))


def with_guessed_labels(prepared: PreparedData, config: Config, store: ArrayStore) -> PreparedData:
    """With data.unknown_classes, add guessed labels of the target, from which any learner learns `unknown`.

    Known classes are guessed too, or `unknown` would come to mean "from the target". A frozen backbone's data
    has to be its features already.
    """
    source, target = prepared.domains.labelled, prepared.domains.target
    open_set = source.task.labels.open_set
    if not (config.data.unknown_classes and open_set and target):
        return prepared
    taken = spread_rows(source, _GUESSED_ROWS)
    samples = store.open(target.digest)[distinct_rows(target, _GUESSED_ROWS, store.open)]
    import sklearn.utils  # noqa: F401  # The limit holds only for libraries that are loaded.

    with threadpool_limits(1):  # `train` has to guess as the search did.
        ours, theirs = find_descriptors(config.model, store.open(source.digest)[taken], samples)
        rows, labels = open_set.guess_labels(ours, source.labels[taken], theirs)
    return with_target_train(prepared, samples[rows], labels, store) if len(rows) else prepared
