"""Choosing, fetching and building a model's network. No method is needed, so a model opens without one."""

from dataclasses import replace

from torch import nn

from shiftune_models.arrays import Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import Architecture, ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.settings import Choice, Setting, Value, take
from shiftune_models.data.samples import Opened, leading_role
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.inputs import kind_of, kind_of_data
from shiftune_models.inputs.base import Library, ModelChoices
from shiftune_models.io.joined_weights import split_weights
from shiftune_models.nets.backbone import FROZEN_HEAD, Backbone
from shiftune_models.nets.factory import OwnNetwork, build_own
from shiftune_models.nets.last_blocks import EarlyBlocks, last_blocks
from shiftune_models.nets.network import Network
from shiftune_models.nets.pretrained import Body, Encoder, FineTuned, FrozenBody, JoinedBodies
from shiftune_models.nets.runtime import BlankParameters
from shiftune_models.tasks.base import Task


def choose_model(given: ModelChoices, opened: Opened, data: DataConfig) -> ModelConfig:
    """Return the model that a spec asks for. Where the spec is silent, the data decides."""
    is_student = "source" not in opened
    if is_student and (given.pretrained or given.frozen or given.weights):
        raise InputError(
            "A student starts from random weights. Leave out model.pretrained, frozen and weights."
        )
    kind = kind_of_data(opened)
    name = given.factory or given.backbone or kind.networks.default_backbone(opened)
    shape = opened[leading_role(opened)].natural_shape()
    pretrained = bool(given.weights or given.pretrained)
    model = ModelConfig(name, shape, pretrained, bool(given.frozen), tuple(given.teachers), kind=kind.name)
    can_tune_blocks = False
    if given.factory:
        model = model.with_architecture(_factory_architecture(given))
    elif name not in kind.networks.backbones:
        library = _library(model)
        kept = {key: value for key, value in given.kept.items() if key in library.kept}
        pretrained = not is_student and given.pretrained is not False
        model = replace(model.with_architecture(library.describe(name, kept)), pretrained=pretrained)
        if given.frozen is None:
            model = replace(model, frozen=pretrained and (library.freezes_by_default or not given.backbone))
        can_tune_blocks = pretrained and library.tunes_last_blocks
    if given.last_blocks and not can_tune_blocks:
        raise InputError("model.last_blocks needs images, and a library's pretrained backbone.")
    frozen = model.frozen and not given.last_blocks
    model = replace(model, frozen=frozen, weights=given.weights, last_blocks=given.last_blocks)
    model = kind.networks.settle(model)
    model = replace(model, input_shape=kind.encoding.input_shape(model, given, opened))
    if given.is_part and kind.joining:
        model = kind.joining.as_part(model)
    model = kind.encoding.fit(model, opened, data)
    if given.mean and len(given.mean) != model.input_shape[0]:
        raise InputError(
            f"model.mean and model.std have {len(given.mean)} values each. Give {model.input_shape[0]} "
            "values."
        )
    return model


def _factory_architecture(given: ModelChoices) -> Architecture:
    mean, std = (tuple(values) or None for values in (given.mean, given.std))
    checked = given.kept.get("checked", True)
    return Architecture("factory", given.factory, args=dict(given.args), mean=mean, std=std, checked=checked)


def kept_choices(model: ModelConfig) -> dict[str, bool]:
    """Return the switches of the architecture that a search keeps, as `ModelChoices.kept` takes them."""
    if model.is_built_in:
        return {}
    keys = Library.kept if model.factory else _library(model).kept
    return {key: bool(model.architecture.get(key)) for key in keys}


def _library(model: ModelConfig) -> Library:
    kind = kind_of(model)
    if kind.library is None:
        raise unknown_name(f"backbone for {kind.name}:", model.backbone, kind.networks.backbones)
    return kind.library


def fetch_backbone(model: ModelConfig) -> tuple[ModelConfig, bytes]:
    """Return a library's or a factory's model with its whole architecture, and its starting weights."""
    if model.factory:
        return build_own(model, kind_of(model).networks.shape_cure)
    return _library(model).fetch(model)


def build_body(model: ModelConfig) -> nn.Module:
    """Build a library's or a factory's backbone, without its weights."""
    return OwnNetwork(model.network) if model.factory else _library(model).body(model)


def find_backbone(model: ModelConfig, weights: bytes | None = None) -> Backbone:
    """Return the part of the model that trains. `weights` start a network that is fine-tuned."""
    backbone = _usual_backbone(model, weights)
    if not model.harmful_augmentations:
        return backbone

    def harmless(name: Value) -> Value:
        is_harmful = name in model.harmful_augmentations and name != "none"
        return harmless(kind_of(model).augmentations.milder.get(str(name), "none")) if is_harmful else name

    usual = backbone.recipe["augmentation"]
    searched = usual.search.options if isinstance(usual.search, Choice) else ()
    search = Choice(tuple(dict.fromkeys(map(harmless, searched)))) if searched else None
    setting = replace(usual, default=harmless(usual.default), search=search)
    return replace(backbone, recipe={**backbone.recipe, "augmentation": setting})


def _usual_backbone(model: ModelConfig, weights: bytes | None) -> Backbone:
    networks = kind_of(model).networks
    if model.last_blocks:
        return last_blocks(model, build_body, weights)
    if model.is_built_in:
        if model.backbone not in networks.backbones:
            raise unknown_name(f"built-in backbone for {model.kind}:", model.backbone, networks.backbones)
        return networks.built_in(model)
    if model.frozen:
        return networks.on_features or FROZEN_HEAD

    def build(shape: Shape, recipe: Recipe) -> nn.Module:
        return FineTuned(
            Body(build_body(model), shape, weights, recipe.batch_norm), model.network.width, recipe
        )

    usual = networks.fine_tuning(model, build)
    if not model.network.mixes_domains:
        return usual
    return replace(usual, recipe={**usual.recipe, "batch_norm": Setting("joint", Choice(("joint", "none")))})


def build_network(config: Config, task: Task, backbone_weights: bytes | None = None) -> Network:
    backbone = find_backbone(config.model, backbone_weights)
    return Network(config.model, backbone, take(backbone.settings, config.params), task)


def build_encoder(model: ModelConfig, weights: bytes) -> Encoder:
    """Build what stands before the part that trains, or what describes samples by a pretrained backbone."""
    if model.joined:
        own = split_weights(weights)
        return JoinedBodies(model, weights, (build_encoder(x, own[x.label]) for x in model.parts()))
    if model.last_blocks:
        return EarlyBlocks(model, weights, build_body)
    if model.factory:
        return FrozenBody(model, weights, build_body)
    with BlankParameters():
        return _library(model).encoder(model, weights)
