"""Backbones by name, and the recipe and input shape that suit each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shiftune_models.config import ModelConfig
from shiftune_models.data.pixels import Shape
from shiftune_models.data.samples import describe_shape
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.nets import small
from shiftune_models.nets.backbone import Backbone
from shiftune_models.nets.pretrained import FineTuned
from shiftune_models.recipe import Recipe
from shiftune_models.settings import Choice, Range, Setting, declared

PHOTO_BACKBONE = "resnet50.a1_in1k"
_LARGEST_GLYPH = 64


def _with(**changes: dict[str, Any]) -> dict[str, Setting]:
    shared = declared(Recipe)
    return {name: replace(shared[name], **change) for name, change in changes.items()}


_FIXED = {"search": None}
_NO_AUGMENTATION = {"default": "none", "allowed": Choice(("none",))}
_FOR_VECTORS = _with(augmentation=_NO_AUGMENTATION, input_norm=_FIXED)
_FOR_FROZEN = _with(
    augmentation=_NO_AUGMENTATION,
    input_norm={
        "default": "per_image",
        **_FIXED,
    },  # scaling each feature would blow up the rarely active ones
    lr={"search": Range(0.001, 0.1, log=True)},
)
_NORMED = {"search": Choice(("per_domain", "joint"))}
_FOR_PHOTOS = _with(augmentation={"default": "flip_crop"}, input_norm=_FIXED, batch_norm=_NORMED)
_FOR_VGG = _FOR_PHOTOS | _with(dropout={"default": 0.0})
_FOR_FINE_TUNING = _FOR_PHOTOS | _with(
    backbone_lr_scale={"default": 0.1}, lr={"search": Range(0.001, 0.03, log=True)}
)
_ADAMW = _with(
    optimizer={"default": "adamw"},
    lr={"default": 0.03, "search": Range(0.01, 0.1, log=True)},  # in SGD's terms, like every range here
    lr_schedule={"default": "cosine"},
)
_TUNED_DIGITS = _ADAMW | _with(batch_norm=_NORMED)
# Colour may be what tells the classes apart, so changing it is searched, and is no default.
_FOR_COLOUR_DIGITS = _TUNED_DIGITS | _with(augmentation={"search": Choice(("affine", "affine_colour"))})

BACKBONES = {
    "digits": Backbone(small.digits, 2000, image_sizes=(28, 32), smallest_image=16, tuned=_TUNED_DIGITS),
    "dann_mnist": Backbone(small.dann_mnist, 4000, image_sizes=(28, 32), smallest_image=16),
    "dann_svhn": Backbone(small.dann_svhn, 4000, image_sizes=(32,), smallest_image=8),
    "vgg9": Backbone(small.vgg9, 4000, image_sizes=(32, 64), smallest_image=32, recipe=_FOR_VGG),
    "vgg9_small": Backbone(
        partial(small.vgg9, width=16), 2000, image_sizes=(32, 64), smallest_image=32, recipe=_FOR_VGG
    ),
    "mlp": Backbone(small.mlp, 1000, recipe=_FOR_VECTORS),
}


def find_backbone(model: ModelConfig, weights: bytes | None = None) -> Backbone:
    """The part of the model that trains. `weights` start a library's network that is fine-tuned."""
    if not model.architecture:
        if model.backbone not in BACKBONES:
            raise unknown_name("built-in backbone", model.backbone, BACKBONES)
        if model.backbone == "digits" and model.input_shape[0] == 3:
            return replace(BACKBONES["digits"], recipe=_FOR_COLOUR_DIGITS)
        return BACKBONES[model.backbone]
    if model.frozen:
        return Backbone(small.bottleneck, 600, batch_size=32, recipe=_FOR_FROZEN, tuned=_ADAMW)
    build, side = partial(FineTuned, model, weights), model.input_shape[-1]
    recipe = _FOR_FINE_TUNING if model.pretrained else _FOR_PHOTOS
    if len(model.input_shape) == 1:
        return Backbone(build, 1000, recipe=recipe | _FOR_VECTORS)
    if model.factory and side <= _LARGEST_GLYPH:  # a mirrored glyph may be another one
        recipe = recipe | _with(augmentation={"default": "affine"})
    return Backbone(build, 2000, 32, (side,), recipe=recipe)


def default_backbone(shapes: Sequence[Shape]) -> str:
    if len(shapes[0]) == 1:
        return "mlp"
    return "digits" if max(shapes[0][1:]) <= _LARGEST_GLYPH else PHOTO_BACKBONE


def input_shape(name: str, shapes: Sequence[Shape], image_size: int | None = None) -> Shape:
    """One shape for all domains, for a built-in backbone. Images are in colour if any domain's are."""
    if len(shapes[0]) == 1:
        return shapes[0]
    sizes, images = BACKBONES[name].image_sizes, [shape for shape in shapes if len(shape) == 3]
    largest = max(max(shape[1:]) for shape in images)
    side = image_size or next((size for size in sizes if size >= largest), max(sizes, default=largest))
    return (max(shape[0] for shape in images), side, side)


def check_input_shape(model: ModelConfig) -> None:
    backbone, name, shape = find_backbone(model), model.backbone, model.trained_shape
    if bool(backbone.image_sizes) != (len(shape) == 3):
        raise InputError(
            f"The backbone {name} cannot read {describe_shape(shape)}. Use {default_backbone([shape])}."
        )
    if len(shape) == 3 and min(shape[1:]) < backbone.smallest_image:
        raise InputError(f"The backbone {name} needs an image_size of {backbone.smallest_image} or more.")
