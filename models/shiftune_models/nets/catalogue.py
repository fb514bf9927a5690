"""Backbones by name, and the input shape that suits one and the data."""

from collections.abc import Sequence

from shiftune_models.data.pixels import Shape
from shiftune_models.data.samples import describe_shape
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.nets import small
from shiftune_models.nets.backbone import Backbone
from shiftune_models.settings import Choice, Setting

_FOR_VECTORS = {
    "augmentation": Setting("none", Choice(("none",))),
    "input_norm": Setting("fixed", Choice(("fixed", "per_image"))),
}

BACKBONES = {
    "digits": Backbone(small.digits, steps=2000, image_sizes=(28, 32), smallest_image=16),
    "mlp": Backbone(small.mlp, steps=1000, recipe=_FOR_VECTORS),
}


def find_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise unknown_name("backbone", name, BACKBONES)
    return BACKBONES[name]


def default_backbone(shapes: Sequence[Shape]) -> str:
    return "mlp" if len(shapes[0]) == 1 else "digits"


def input_shape(name: str, shapes: Sequence[Shape], image_size: int | None = None) -> Shape:
    """One shape for all domains, the source first. Images are in colour if any domain's are."""
    sizes = find_backbone(name).image_sizes
    if len(shapes[0]) == 1:
        shape = shapes[0]
    else:
        images = [shape for shape in shapes if len(shape) == 3]
        largest = max(max(shape[1:]) for shape in images)
        side = image_size or next((size for size in sizes if size >= largest), max(sizes, default=largest))
        shape = (max(shape[0] for shape in images), side, side)
    check_input_shape(name, shape)
    return shape


def check_input_shape(name: str, shape: Shape) -> None:
    backbone = find_backbone(name)
    if bool(backbone.image_sizes) != (len(shape) == 3):
        raise InputError(
            f"The backbone {name} cannot read {describe_shape(shape)}. Use {default_backbone([shape])}."
        )
    if len(shape) == 3 and min(shape[1:]) < backbone.smallest_image:
        raise InputError(f"The backbone {name} needs an image_size of {backbone.smallest_image} or more.")
