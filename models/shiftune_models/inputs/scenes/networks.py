"""The backbones of scenes. They are those of images, read for their feature maps, and several act as one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import safetensors.torch
import torch
from torch import nn

from shiftune_models.configuration.model import BESIDE, Architecture, ModelConfig
from shiftune_models.configuration.typed import optional
from shiftune_models.data.samples import Opened
from shiftune_models.data.scene_maps import GRID
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Library, Networks
from shiftune_models.inputs.images.libraries import ImageLibrary, describe_backbone
from shiftune_models.nets.backbone import FROZEN_HEAD, Backbone, Build
from shiftune_models.nets.pyramid import Pyramid, Reading, Tapped, find_reading
from shiftune_models.nets.runtime import RandomStream, dump_weights
from shiftune_models.nets.scene_encoder import SceneEncoder

TINY = "tiny"
_USUAL = ("resnet18.a1_in1k", "facebook/dinov2-small")
_TINY_WIDTHS, _TINY_SIDE = (3, 16, 24, 32, 48), 64
_MOST_TOKENS_ACROSS = 22  # the longer side of a scene. A ViT's cost grows faster than their square.


@dataclass(frozen=True)
class SceneBackbone:
    name: str
    side: int  # that it was trained on
    architecture: dict[str, Any]  # as a model of images stores it
    reading: Reading


@dataclass(frozen=True)
class SceneArchitecture(Architecture):
    backbones: tuple[SceneBackbone, ...] = optional(())  # once they have been fetched


def _tiny() -> nn.Module:
    """Build a network that needs no download. Its random filters keep the scale of their input."""
    stages = []
    for inputs, outputs in pairwise(_TINY_WIDTHS):
        convolution = nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        stages.append(nn.Sequential(convolution, nn.ReLU()))
    return nn.Sequential(*stages)


def _of_images(name: str, side: int, pretrained: bool = False, **keys: Any) -> ModelConfig:
    return ModelConfig(name, (3, side, side), pretrained, frozen=True, kind="images", **keys)


def _body(name: str, side: int, architecture: dict[str, Any]) -> nn.Module:
    with RandomStream(0, torch.device("cpu")).active():  # The caller's random numbers stay as they are.
        return (
            _tiny()
            if name == TINY
            else ImageLibrary().body(_of_images(name, side, architecture=architecture))
        )


def _fetched(name: str, model: ModelConfig) -> tuple[SceneBackbone, Tapped]:
    if name == TINY:
        own, network = _of_images(name, _TINY_SIDE), _body(name, _TINY_SIDE, {})
    else:
        side = describe_backbone(name)[0].image_size
        own, weights = ImageLibrary().fetch(_of_images(name, side, model.pretrained))
        network = _body(name, side, own.architecture)
        network.load_state_dict(safetensors.torch.load(weights))
    side = own.input_shape[-1]
    pitch = max(GRID, math.ceil(model.input_shape[-1] / _MOST_TOKENS_ACROSS))
    untapped = Reading((), own.network.mean or (0.5,), own.network.std or (0.25,), pitch)
    reading = find_reading(network, side, untapped)
    if reading is None:
        raise InputError(
            f"The backbone {name} has no feature maps that shiftune can find. Use a convolutional network "
            f"or a ViT, such as {' or '.join(_USUAL)}."
        )
    return SceneBackbone(name, side, own.architecture, reading), Tapped(network, reading)


class SceneLibrary(Library):
    kept = ()
    freezes_by_default = True

    def describe(self, name: str, kept: Mapping[str, bool]) -> Architecture:
        for each in name.split(BESIDE):
            if each != TINY:
                describe_backbone(each, is_checked=False)  # It refuses an unknown name.
        return SceneArchitecture()

    def fetch(self, model: ModelConfig) -> tuple[ModelConfig, bytes]:
        backbones, networks = zip(*(_fetched(x, model) for x in model.backbone.split(BESIDE)), strict=True)
        levels = tuple((tap.stride, tap.channels) for x in backbones for tap in x.reading.taps)
        width = sum(channels for _, channels in levels)
        # A registered model has to ask for this library, while the others always come with shiftune.
        libraries = {x.architecture.get("library") for x in backbones}
        library = "transformers" if "transformers" in libraries else None
        architecture = SceneArchitecture(library, width=width, levels=levels, backbones=backbones)
        return model.with_architecture(architecture), dump_weights(Pyramid(networks))

    def body(self, model: ModelConfig) -> Pyramid:
        backbones = SceneArchitecture.of(model).backbones
        return Pyramid(Tapped(_body(x.name, x.side, x.architecture), x.reading) for x in backbones)

    def encoder(self, model: ModelConfig, weights: bytes) -> SceneEncoder:
        pyramid = self.body(model)
        pyramid.load_state_dict(safetensors.torch.load(weights))
        return SceneEncoder(model, weights, pyramid)


class SceneNetworks(Networks):
    gains_from_gpu = True
    tunes_on_gpu = True
    fallback = TINY
    student = "matched", {}
    refit_share = 0.75
    on_features = replace(FROZEN_HEAD, steps=300, batch_size=8, is_small=True)

    def default_backbone(self, opened: Opened) -> str:
        return BESIDE.join(_USUAL)

    def learner(self, model: ModelConfig) -> str:
        return "dense" if model.frozen else "dense_tuning"

    def listed(self, names: Sequence[str]) -> Sequence[str]:
        """A decoder gains from every backbone's maps, so a list is joined and never ranked."""
        return [BESIDE.join(names)] if names else []

    def settle(self, model: ModelConfig) -> ModelConfig:
        if model.factory or model.teachers:
            raise InputError(
                "Masks and boxes take neither model.factory nor model.teachers. To search your own network, "
                "give its training function as `function`."
            )
        return replace(model, pretrained=model.pretrained and model.backbone != TINY)

    def fine_tuning(self, model: ModelConfig, build: Build) -> Backbone:
        return replace(self.on_features, steps=2000)
