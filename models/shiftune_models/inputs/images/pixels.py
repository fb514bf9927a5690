"""Bringing images of any size and mode to the shape that a network reads."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn import functional

from shiftune_models.arrays import Array, Shape
from shiftune_models.errors import InputError, first_words, warn_once

_LUMA = torch.tensor([0.299, 0.587, 0.114]).view(1, 3, 1, 1)
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_TWELVE_BITS = 4096
MAX_PIXELS = 160_000_000  # a little under the most that Pillow opens


class CorruptImage(InputError):
    def __init__(self, path: Path, error: Exception) -> None:
        self.cause = first_words(error)
        super().__init__(
            f"Cannot read the image {path}: {self.cause}. Replace or remove it. To leave out such files, set "
            "data.skip_corrupt: true, or use --skip-corrupt."
        )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path} has over {MAX_PIXELS:,} pixels, the limit. Shrink or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise CorruptImage(path, error) from None


def image_shape(path: Path) -> Shape:
    """(channels, height, width), from the header alone."""
    with _opened(path) as image:
        return (1 if image.mode in _GREY_MODES else 3, image.height, image.width)


def decode(path: Path) -> Array:
    """Upright 8-bit pixels as (channels, height, width). Transparent parts become white."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise InputError(f"The pixels of {path} are floating point. Put such images in an .npz.")
        if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values at 255
            values = np.asarray(image).clip(0, 65535)
            if 0 < values.max() < _TWELVE_BITS:
                warn_once(
                    f"Images in {path.parent} are nearly black as 16-bit. Scale them to 65,535 or 8 bits."
                )
            return (values >> 8).astype(np.uint8)[None]
        mode = "L" if image.mode in _GREY_MODES else "RGB"
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.atleast_3d(np.array(image.convert(mode))).transpose(2, 0, 1)


def resized(images: Array, shape: Shape) -> Array:
    """Resize (N, C, H, W) images, uint8 or float32, and convert between grey and colour."""
    channels, *size = shape
    fitted = torch.from_numpy(np.array(images, order="C"))
    if list(fitted.shape[2:]) != size:
        fitted = functional.interpolate(fitted, size=size, mode="bilinear", antialias=True)
    if fitted.shape[1] == 3 and channels == 1:
        grey = (fitted * _LUMA).sum(1, keepdim=True)
        fitted = grey if fitted.is_floating_point() else grey.round().to(torch.uint8)
    return fitted.expand(-1, channels, -1, -1).contiguous().numpy()
