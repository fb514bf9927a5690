"""The built-in backbones for images, and the recipes that suit glyphs and photos."""

from dataclasses import replace
from functools import partial

from torch import nn

from shiftune_models.arrays import Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import recipe_with
from shiftune_models.configuration.settings import Choice, Setting
from shiftune_models.data.samples import Opened
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Networks
from shiftune_models.inputs.images.augmentation import AUGMENTATIONS
from shiftune_models.inputs.images.convolutional import (
    autoencoder,
    dann_mnist,
    dann_svhn,
    digits,
    glyphs,
    vgg9,
)
from shiftune_models.nets.backbone import (
    ADAMW,
    FINE_TUNING,
    NORMED,
    NOT_SEARCHED,
    Backbone,
    Build,
    ShortSearch,
)

PHOTO_BACKBONE, _STUDENT = "resnet50.a1_in1k", "vgg9"
_LARGEST_GLYPH = 64


def augmented(default: str, search: Choice | None = None) -> dict[str, Setting]:
    return {"augmentation": Setting(default, Choice(("none", *AUGMENTATIONS)), search)}


_FOR_GLYPHS = augmented("affine")
FOR_PHOTOS = augmented("flip_crop") | recipe_with(input_norm=NOT_SEARCHED) | NORMED
_FOR_VGG = FOR_PHOTOS | recipe_with(dropout={"default": 0.0})
# Colour may be what tells the classes apart, so changing it is searched, and is no default.
FOR_COLOUR_DIGITS = ADAMW | NORMED | augmented("affine", Choice(("affine", "affine_colour")))
_ON_GREY_GLYPHS = ShortSearch(steps=1000, trials=12)  # They have no augmentation to search for.

SMALL_BACKBONES = {
    name: Backbone(
        build, 2000, sizes=(28, 32), smallest=16, recipe=_FOR_GLYPHS, tuned=ADAMW | NORMED, is_small=True
    )
    for name, build in (("glyphs", glyphs), ("digits", digits))
}
BACKBONES = SMALL_BACKBONES | {
    "dann_mnist": Backbone(dann_mnist, 4000, sizes=(28, 32), smallest=16, recipe=_FOR_GLYPHS),
    "dann_svhn": Backbone(dann_svhn, 4000, sizes=(32,), smallest=8, recipe=_FOR_GLYPHS),
    "vgg9": Backbone(vgg9, 4000, sizes=(32, 64), smallest=32, recipe=_FOR_VGG),
    "vgg9_small": Backbone(partial(vgg9, width=16), 2000, sizes=(32, 64), smallest=32, recipe=_FOR_VGG),
}


def holds_photos(opened: Opened) -> bool:
    return "source" in opened and max(opened["source"].natural_shape()[1:]) > _LARGEST_GLYPH


class ImageNetworks(Networks):
    backbones = BACKBONES
    gains_from_gpu = True
    shape_cure = "Set model.image_size, and model.mean with a value for each channel that it reads."

    def default_backbone(self, opened: Opened) -> str:
        if "source" not in opened:
            return _STUDENT
        return PHOTO_BACKBONE if holds_photos(opened) else "glyphs"

    def built_in(self, model: ModelConfig) -> Backbone:
        backbone = BACKBONES[model.backbone]
        if min(model.input_shape[1:]) < backbone.smallest:
            raise InputError(
                f"The backbone {model.backbone} needs an image_size of {backbone.smallest} or more."
            )
        if model.backbone in SMALL_BACKBONES and model.input_shape[0] == 3:
            return replace(backbone, recipe=FOR_COLOUR_DIGITS)
        return replace(backbone, short_search=_ON_GREY_GLYPHS) if model.backbone == "glyphs" else backbone

    def fine_tuning(self, model: ModelConfig, build: Build) -> Backbone:
        recipe = FOR_PHOTOS | (FINE_TUNING if model.pretrained else {})
        if model.factory and model.input_shape[-1] <= _LARGEST_GLYPH:  # a mirrored glyph may be another one
            recipe |= augmented("affine")
        return Backbone(build, 2000, 32, recipe=recipe)

    def autoencoder(self, shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
        if len(shape) != 3:
            raise InputError(
                "The method dsn cannot rebuild tokens. Leave out model.last_blocks, or choose another."
            )
        return autoencoder(shape, width)
