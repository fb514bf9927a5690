"""Bringing images of any size and mode to the shape that a network reads."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch.nn import functional

from shiftune_models.errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]

_LUMA = torch.tensor([0.299, 0.587, 0.114]).view(1, 3, 1, 1)
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"Cannot read the image {path}: {error}. Replace or remove it.")


def image_shape(path: Path) -> Shape:
    """(channels, height, width), from the header alone."""
    try:
        with Image.open(path) as image:
            return (1 if image.mode in _GREY_MODES else 3, image.height, image.width)
    except _UNREADABLE as error:
        raise _unreadable(path, error) from None


def decode(path: Path) -> Array:
    """Upright 8-bit pixels as (channels, height, width). Transparent parts become white."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode == "F":
                raise ValueError("its pixels are floating point; put such images in an .npz")
            if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values at 255
                return (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)[None]
            mode = "L" if image.mode in _GREY_MODES else "RGB"
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return np.atleast_3d(np.array(image.convert(mode))).transpose(2, 0, 1)
    except _UNREADABLE as error:
        raise _unreadable(path, error) from None


def fit(images: Array, shape: Shape) -> Array:
    """Resize (N, C, H, W) images, uint8 or float32, and convert between grey and colour."""
    channels, *size = shape
    fitted = torch.from_numpy(np.array(images, order="C"))
    if list(fitted.shape[2:]) != size:
        fitted = functional.interpolate(fitted, size=size, mode="bilinear", antialias=True)
    if fitted.shape[1] == 3 and channels == 1:
        grey = (fitted * _LUMA).sum(1, keepdim=True)
        fitted = grey if fitted.is_floating_point() else grey.round().to(torch.uint8)
    return fitted.expand(-1, channels, -1, -1).contiguous().numpy()
