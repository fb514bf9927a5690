"""The network that a config describes. It needs no method, so a model opens without its method's code."""

from dataclasses import replace

from torch import nn

from shiftune_models.arrays import Shape
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.settings import Choice, Setting, Value, take
from shiftune_models.errors import unknown_name
from shiftune_models.inputs import kind_of
from shiftune_models.io.joined_weights import split_weights
from shiftune_models.nets.backbone import FROZEN_HEAD, Backbone
from shiftune_models.nets.last_blocks import EarlyBlocks, last_blocks
from shiftune_models.nets.network import Network
from shiftune_models.nets.pretrained import Body, Encoder, FineTuned, JoinedBodies
from shiftune_models.tasks.base import Task


def find_backbone(model: ModelConfig, weights: bytes | None = None) -> Backbone:
    """The part of the model that trains. `weights` start a network that is fine-tuned."""
    backbone = _usual_backbone(model, weights)
    if not model.harmful_augmentations:
        return backbone

    def harmless(name: Value) -> Value:
        is_harmful = name in model.harmful_augmentations and name != "none"
        return harmless(kind_of(model).milder.get(str(name), "none")) if is_harmful else name

    usual = backbone.recipe["augmentation"]
    searched = usual.search.options if isinstance(usual.search, Choice) else ()
    search = Choice(tuple(dict.fromkeys(map(harmless, searched)))) if searched else None
    setting = replace(usual, default=harmless(usual.default), search=search)
    return replace(backbone, recipe={**backbone.recipe, "augmentation": setting})


def _usual_backbone(model: ModelConfig, weights: bytes | None) -> Backbone:
    kind = kind_of(model)

    def fine_tuned(shape: Shape, recipe: Recipe) -> nn.Module:
        body = Body(kind.body(model), shape, weights, recipe.batch_norm)
        return FineTuned(body, model.architecture["width"], recipe)

    if model.last_blocks:
        return last_blocks(model, kind.body, weights)
    if model.architecture.get("mixes_domains") and not model.frozen:
        usual, shared = kind.fine_tuning(model, fine_tuned), Setting("joint", Choice(("joint", "none")))
        return replace(usual, recipe={**usual.recipe, "batch_norm": shared})
    if model.architecture:
        return FROZEN_HEAD if model.frozen else kind.fine_tuning(model, fine_tuned)
    if model.backbone not in kind.backbones:
        raise unknown_name(f"built-in backbone for {kind.name}:", model.backbone, kind.backbones)
    return kind.built_in(model)


def build_network(config: Config, task: Task, backbone_weights: bytes | None = None) -> Network:
    backbone = find_backbone(config.model, backbone_weights)
    return Network(config.model, backbone, take(backbone.settings, config.params), task)


def build_encoder(model: ModelConfig, weights: bytes) -> Encoder:
    if model.joined:
        own = split_weights(weights)
        return JoinedBodies(model, weights, (build_encoder(x, own[x.label]) for x in model.parts()))
    if model.last_blocks:
        return EarlyBlocks(model, weights, kind_of(model).body)
    return kind_of(model).encoder(model, weights)
