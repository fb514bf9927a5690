"""Images in an array."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import ArraySamples
from shiftune_models.errors import InputError
from shiftune_models.inputs.images.pixels import as_floats, resized
from shiftune_models.inputs.images.ranges import ImageSamples, scaled
from shiftune_models.io.array_files import ArrayFile


class ImageArray(ArraySamples, ImageSamples):
    def __init__(self, file: ArrayFile) -> None:
        super().__init__(file, _channels_first(file.x, file.path))
        if file.x.dtype.kind == "f":
            finite = np.isfinite(file.x.astype(np.float32, copy=False))
            rows = np.flatnonzero(~finite.reshape(len(finite), -1).all(axis=1))
            if len(rows):
                raise InputError(
                    f"`x` in {file.path} has a gap (NaN) or infinity in row {rows[0]}. Fill in or remove it."
                )

    def deep_images(self) -> Iterator[Array]:
        return iter(() if self._x.dtype == np.uint8 else self._x)

    def fingerprint(self, model: ModelConfig) -> str:
        return super().fingerprint(model) + ("" if self._x.dtype == np.uint8 else str(model.pixel_ranges))

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        has_floats = any(scaled(image, model).dtype != np.uint8 for image in self.deep_images())
        for chunk in super().chunks(model):
            if chunk.dtype == np.uint8:
                yield resized(chunk, model.input_shape, model.framing)
                continue
            # Bytes are rounded as they are resized, whatever else is in the batch.
            for _, run in groupby((scaled(image, model) for image in chunk), key=lambda image: image.dtype):
                fitted = resized(np.array(list(run)), model.input_shape, model.framing)
                yield as_floats(fitted) if has_floats else fitted


def _channels_first(x: Array, path: Path) -> Array:
    if x.ndim == 3 and x.shape[2] <= 4 < x.shape[1]:
        raise InputError(
            f"`x` in {path} has shape {x.shape}, like one image. Give a batch: x[None]. For series, give N x "
            "channels x time: x.transpose(0, 2, 1)."
        )
    if x.ndim == 3:
        return x[:, None]
    if x.shape[3] in (1, 3):
        return x.transpose(0, 3, 1, 2)
    if x.shape[1] in (1, 3):
        return x
    raise InputError(f"`x` in {path} has shape {x.shape}. Give images 1 or 3 channels.")
