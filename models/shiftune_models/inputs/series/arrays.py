"""Windows in an array, and telling them from grey images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.missing_codes import say_codes
from shiftune_models.data.samples import ArraySamples, Samples
from shiftune_models.errors import InputError
from shiftune_models.inputs.series.resampling import interpolated
from shiftune_models.inputs.vectors.arrays import EncodedArray
from shiftune_models.inputs.vectors.columns import array_gaps, encode_array
from shiftune_models.io.array_files import ArrayFile

_MAX_STEPS, _MAX_CHANNELS = 100_000, 1000
_GLANCE = 64  # samples
_REVIEWED_VALUES = 5_000_000


class SeriesArray(EncodedArray):
    kind = "series"

    def __init__(self, file: ArrayFile) -> None:
        if file.x.ndim > 3:
            raise InputError(
                f"`x` in {file.path} has shape {file.x.shape}. Give series as N x channels x time."
            )
        self.windows = file.x if file.x.ndim == 3 else file.x[:, None]
        super().__init__(file, self.windows)

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        check_shape(self.path, self.natural_shape(), model.input_shape)
        return (encode_windows(self.path, _filled(chunk, model), model) for chunk in super().chunks(model))

    def warn_of_repairs(self, model: ModelConfig) -> None:
        """Name the codes for a missing value that a glance finds."""
        glance = self.windows[:: 1 + self.windows.size // _REVIEWED_VALUES]
        gaps = array_gaps(glance, model.array_columns)
        say_codes(self.path, {str(n): glance[:, n][gaps[:, n]] for n in range(glance.shape[1])})


def _filled(windows: Array, model: ModelConfig) -> Array:
    """Return the windows with each gap filled from its neighbours in time, or by the channel's median."""
    gaps = np.isnan(windows) | array_gaps(windows, model.array_columns)
    if not gaps.any():
        return windows
    windows = np.where(gaps, np.nan, windows)
    steps = np.arange(windows.shape[2])
    for row, channel in zip(*np.nonzero(gaps.any(axis=2)), strict=True):
        windows[row, channel] = interpolated(steps, steps, windows[row, channel], len(steps))
    medians = np.array([column.median for column in model.array_columns] or [np.nan])
    return np.where(np.isnan(windows), medians[:, None], windows)


def encode_windows(path: Path, values: Array, model: ModelConfig) -> Array:
    """Return values with channels along their second axis as the network reads them."""
    encoded = encode_array(values, model.array_columns)
    is_finite = np.isfinite(encoded).all(axis=(0, *range(2, encoded.ndim)))
    if not is_finite.all():
        raise InputError(
            f"{path}: channel {is_finite.argmin()} has a window without any value, or one that is far off "
            "the scale of the training data. Correct or remove it."
        )
    return encoded


def check_shape(path: Path, found: Shape, wanted: Shape) -> None:
    problem = f"{path} has windows of {found[0]:,} channels and {found[1]:,} steps"
    if found[0] > _MAX_CHANNELS or not 2 <= found[1] <= _MAX_STEPS:
        raise InputError(
            f"{problem}. The limits are {_MAX_CHANNELS:,} channels, and 2 to {_MAX_STEPS:,} steps."
        )
    if found != wanted:
        cure = "Give the same channels and equal length everywhere."
        raise InputError(f"{problem}, but the model reads {wanted[0]:,} and {wanted[1]:,}. {cure}")


def holds_series(samples: Samples) -> bool:
    """Return whether an array that was read as grey images is series. Where it may be either, ask."""
    if not isinstance(samples, ArraySamples) or samples.file.x.ndim != 3:
        return False
    x = samples.file.x
    _, rows, columns = x.shape
    is_bytes = x.dtype in (bool, np.uint8)
    if (rows < 8 and columns > rows) or (rows <= 32 and columns >= 4 * rows and not is_bytes):
        return True
    is_picture_sized = max(rows, columns) <= 2 * min(rows, columns)
    if is_bytes or (is_picture_sized and _looks_like_pixels(x[:_GLANCE].astype(np.float64))):
        return False
    hint = " If time is the middle axis, save x.transpose(0, 2, 1)." if rows > columns else ""
    raise InputError(
        f"`x` in {samples.path} has shape {x.shape}, which may be grey images of {columns} x {rows}, or "
        f"series of {rows} channels and {columns} steps. Set data.kind, or give `init` --kind, as images or "
        f"series.{hint}"
    )


def _looks_like_pixels(x: Array) -> bool:
    """Return whether they are squares that are never negative, or have rows that are much like the next."""
    if x.shape[1] == x.shape[2] and x.min() >= 0:
        return True
    centred = x - x.mean(axis=(1, 2), keepdims=True)
    return bool(np.square(np.diff(centred, axis=1)).mean() < np.square(centred).mean())
