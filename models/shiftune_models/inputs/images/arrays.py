"""Images in an array."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import ModelConfig
from shiftune_models.data.samples import ArraySamples
from shiftune_models.errors import InputError
from shiftune_models.inputs.images.pixels import resized
from shiftune_models.io.array_files import ArrayFile

_EIGHT_BIT_PEAK = (64, 320)  # resizing overshoots 255


class ImageArray(ArraySamples):
    kind = "images"

    def __init__(self, file: ArrayFile) -> None:
        super().__init__(file, _pixels(file, _channels_first(file.x, file.path)))

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        return (resized(chunk, model.input_shape) for chunk in super().chunks(model))


def _channels_first(x: Array, path: Path) -> Array:
    if x.ndim == 3 and x.shape[2] <= 4 < x.shape[1]:
        raise InputError(f"`x` in {path} has shape {x.shape}, like one image. Give a batch: x[None].")
    if x.ndim == 3:
        return x[:, None]
    if x.shape[3] in (1, 3):
        return x.transpose(0, 3, 1, 2)
    if x.shape[1] in (1, 3):
        return x
    raise InputError(f"`x` in {path} has shape {x.shape}. Give images 1 or 3 channels.")


def _pixels(file: ArrayFile, x: Array) -> Array:
    """uint8 for 8-bit pixels; otherwise float32, on the scale where white is 1."""
    if x.dtype == np.uint8:
        return x
    values = file.floats(x)
    if x.dtype == np.uint16:
        return values / np.float32(65535)
    low, high = values.min(), values.max()
    if low >= 0 and 1 < high <= 255 and (values == values.round()).all():
        return values.astype(np.uint8)
    return values / np.float32(255) if _EIGHT_BIT_PEAK[0] < high < _EIGHT_BIT_PEAK[1] else values
