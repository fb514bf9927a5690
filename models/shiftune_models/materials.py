"""What a run reads besides its config: data, pretrained weights and teachers, each an array in a store."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch

from shiftune_models.assembly import build_network
from shiftune_models.config import Config, DataConfig, ModelConfig
from shiftune_models.data.domains import Domains, OpenArray
from shiftune_models.data.pixels import Array
from shiftune_models.data.preparation import prepare_domains
from shiftune_models.data.samples import Samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.model_folder import BACKBONE, DESCRIPTION, WEIGHTS, read_description
from shiftune_models.nets.catalogue import BACKBONES
from shiftune_models.nets.factory import admit
from shiftune_models.nets.fetching import describe_backbone, fetch_backbone
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.teacher import Teacher

FEATURES_VERSION = 1
_SMALLEST_TEACHER_IMAGE = 64


@dataclass(frozen=True)
class StoredTeacher:
    name: str
    model: ModelConfig
    weights: str  # a digest
    trained: tuple[Config, int] | None = None  # a shiftune network's config and class count

    def build(self, open_array: OpenArray) -> Teacher:
        weights = open_array(self.weights).tobytes()
        if self.trained is None:
            return Teacher(self.name, Encoder(self.model, weights), self.model.input_shape)
        network = build_network(*self.trained)
        network.load_state_dict(safetensors.torch.load(weights))
        return Teacher(self.name, network, self.model.input_shape)


@dataclass(frozen=True)
class Materials:
    domains: Domains
    backbone_weights: str | None = None  # a digest
    teachers: tuple[StoredTeacher, ...] = ()

    def hashes(self) -> dict[str, str]:
        weights = {"backbone": self.backbone_weights} if self.backbone_weights else {}
        teachers = {f"teacher{n}": teacher.weights for n, teacher in enumerate(self.teachers, 1)}
        return self.domains.hashes() | weights | teachers


def prepare_materials(
    opened: Mapping[str, Samples], data: DataConfig, model: ModelConfig, store: ArrayStore
) -> tuple[Materials, ModelConfig, list[str]]:
    """The materials, the model with its architecture filled in, and the ids of the target's rows."""
    weights = None
    if (labelled := opened.get("source") or opened["target_train"]).columns:
        model = replace(model, columns=labelled.columns, input_shape=labelled.natural_shape())
    if model.backbone in BACKBONES:
        if model.pretrained or model.frozen:
            raise InputError(
                f"{model.backbone} has no pretrained weights. Set pretrained and frozen to false."
            )
        model = replace(model, architecture={})
    else:
        model, content = fetch_backbone(model)
        weights = _put(store, content) if model.pretrained or model.frozen else None
    teachers = tuple(_store_teacher(name, model, store) for name in model.teachers)
    domains, target_ids = prepare_domains(opened, data, model.input_shape, store)
    return Materials(domains, weights, teachers), model, target_ids


def _put(store: ArrayStore, content: bytes) -> str:
    return store.put(np.frombuffer(content, np.uint8))


def _store_teacher(name: str, student: ModelConfig, store: ArrayStore) -> StoredTeacher:
    folder = Path(name)
    if (folder / DESCRIPTION).is_file():
        config, classes = read_description(folder)
        if len(config.model.input_shape) != 3:
            raise InputError(f"The teacher {name} reads vectors, so it has no spatial feature maps to teach.")
        admit(config.model, student.factory)
        weights = _put(store, (folder / (BACKBONE if config.model.frozen else WEIGHTS)).read_bytes())
        trained = None if config.model.frozen else (config, len(classes))
        return StoredTeacher(folder.name, config.model, weights, trained)
    if name in BACKBONES:
        raise InputError(f"The teacher {name} has no pretrained weights. Train a model, and name its folder.")
    # Small images are enlarged, so that the teacher's stages keep some size, but not to its full cost.
    side = min(
        max(2 * student.input_shape[-1], _SMALLEST_TEACHER_IMAGE), describe_backbone(name)["image_size"]
    )
    model, content = fetch_backbone(ModelConfig(name, (3, side, side), pretrained=True, frozen=True))
    return StoredTeacher(folder.name, model, _put(store, content))


@dataclass(frozen=True)
class FeatureCache:
    """A frozen backbone's features, named by the pixels, weights and preprocessing that give them."""

    model: ModelConfig
    weights: str
    store: ArrayStore

    def features(self, digest: str, encode: Callable[[str], Array]) -> str:
        """The digest of the features of the samples at `digest`. `encode` runs only if they are not kept."""
        recipe = json.dumps([FEATURES_VERSION, digest, self.weights, self.model.architecture], sort_keys=True)
        key = hashlib.sha256(recipe.encode()).hexdigest()
        return key if self.store.path(key).exists() else self.store.put(encode(digest), key)


def encode_here(materials: Materials, encoder: Encoder, store: ArrayStore) -> Materials:
    """With a frozen backbone's features in place of the pixels, computed in this process."""
    assert materials.backbone_weights is not None
    cache = FeatureCache(encoder.model, materials.backbone_weights, store)

    def features(digest: str) -> str:
        return cache.features(digest, lambda pixels: encoder.encode(store.open(pixels)))

    return replace(materials, domains=materials.domains.converted(features))
