"""The built-in backbones for images, and the recipes that suit glyphs and photos."""

from functools import partial

from shiftune_models.configuration.recipe import recipe_with
from shiftune_models.configuration.settings import Choice, Setting
from shiftune_models.inputs.images.augmentation import AUGMENTATIONS
from shiftune_models.inputs.images.convolutional import dann_mnist, dann_svhn, digits, glyphs, vgg9
from shiftune_models.nets.backbone import ADAMW, NORMED, NOT_SEARCHED, Backbone


def augmented(default: str, search: Choice | None = None) -> dict[str, Setting]:
    return {"augmentation": Setting(default, Choice(("none", *AUGMENTATIONS)), search)}


_FOR_GLYPHS = augmented("affine")
FOR_PHOTOS = augmented("flip_crop") | recipe_with(input_norm=NOT_SEARCHED) | NORMED
_FOR_VGG = FOR_PHOTOS | recipe_with(dropout={"default": 0.0})
# Colour may be what tells the classes apart, so changing it is searched, and is no default.
FOR_COLOUR_DIGITS = ADAMW | NORMED | augmented("affine", Choice(("affine", "affine_colour")))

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
