"""The size that a model works at: measured once, and then a matter of each picture's own size alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, cast

import numpy as np
from PIL import Image

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.typed import build
from shiftune_models.tasks.maps import Size

# These are longer sides. A picture is enlarged up to the first pair, and shrunk down to the second.
_ENLARGED, _SHRUNK = (128, 256), (384, 2048)
LEAST_SIDE = 16


class PlacedLabels(Protocol):
    """Labels that have a place in a picture."""

    def least_side(self, labels: Array) -> float:
        """Return the longer side to which pictures can shrink before their labels get too fine."""


@dataclass(frozen=True)
class Sizing:
    """A picture whose longer side is from `least` to `most` shows as much as the source's do.

    It is resized to the model's side. Any other is a crop or a mosaic, and is multiplied by `scale`.
    """

    scale: float = 1.0
    least: int = 0
    most: int = 2**31 - 1

    @classmethod
    def of(cls, model: ModelConfig) -> Self:
        return cast(Self, build(cls, model.encoding or {}, "config.model.encoding"))


def working_size(own_size: Size, model: ModelConfig) -> Size:
    sizing, longer = Sizing.of(model), max(own_size)
    scale = model.input_shape[-1] / longer if sizing.least <= longer <= sizing.most else sizing.scale
    height, width = (max(int(side * scale + 0.5), LEAST_SIDE) for side in own_size)
    return height, width


def resized(pixels: Array, size: Size) -> Array:
    """Resize across and then down, as the ONNX graph does. Left alone, Pillow may choose the other order."""
    height, width = size
    across = Image.fromarray(pixels).resize((width, len(pixels)), Image.Resampling.BILINEAR)
    return np.asarray(across.resize((width, height), Image.Resampling.BILINEAR))


def typical_side(sizes: Sequence[Size]) -> int:
    return int(np.quantile(np.max(sizes, axis=1), 0.5, method="lower"))


def working_side(sizes: Sequence[Size], needed: float) -> int:
    """Return the source's own longer side, unless the labels have `needed` clearly less or it is tiny."""
    own = typical_side(sizes)
    least, enough = (32 * int(np.ceil(np.clip(needed, *limits) / 32)) for limits in (_ENLARGED, _SHRUNK))
    return enough if enough < 0.8 * own else max(own, least)
