"""From an image file to its pixels, at the depth that it stores them."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from shiftune_models.arrays import Array, Shape
from shiftune_models.errors import InputError, first_words, warn_once

pillow_heif.register_heif_opener()

_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")
_GREY_MODES = ("1", "L", "LA", *_DEEP_MODES)
_CHANNELS = {tifffile.PHOTOMETRIC.MINISBLACK: 1, tifffile.PHOTOMETRIC.RGB: 3}
_TURNS = {3: 2, 4: 2, 5: 1, 6: 3, 7: 3, 8: 1}  # by EXIF orientation, after any mirroring
_MIRRORED = (2, 4, 5, 7)
_TAIL_BYTES = 2**17
MAX_PIXELS = 160_000_000  # a little under the most that Pillow opens


class CorruptImage(InputError):
    def __init__(self, path: Path, error: Exception) -> None:
        self.cause = first_words(error)
        super().__init__(
            f"Cannot read the image {path}: {self.cause}. Replace or remove it. To leave out such files, set "
            "data.skip_corrupt: true, or use --skip-corrupt."
        )


@dataclass(frozen=True)
class Header:
    shape: Shape  # (channels, height, width)
    is_deep: bool  # its pixels are not plain bytes


@dataclass(frozen=True)
class Decoded:
    values: Array  # upright, as (channels, height, width)
    opacity: Array | None = None  # from 0 to 1. Only a deep image keeps it, as its white is not yet known


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image | tifffile.TiffPage, Header]]:
    """Open an image and its header. Deep colour is not left to Pillow, which cuts it to 8 bits or fails."""
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
            start = stream.read(26)
            stream.seek(0)
            page = _only_page(tifffile.TiffFile(stream)) if start[:4] in TiffImagePlugin.PREFIXES else None
            if page and page.photometric in _CHANNELS and page.dtype not in (np.uint8, np.bool_):
                shape = (_CHANNELS[tifffile.PHOTOMETRIC(page.photometric)], page.imagelength, page.imagewidth)
                yield page, _within_limit(Header(shape, True))
                return
            with Image.open(path, formats=_FORMATS) as image:
                is_deep = image.mode in _DEEP_MODES or (image.format == "PNG" and start[24] == 16)
                shape = (1 if image.mode in _GREY_MODES else 3, image.height, image.width)
                yield image, _within_limit(Header(shape, is_deep))
    except Image.DecompressionBombError:
        raise InputError(f"{path} has over {MAX_PIXELS:,} pixels, the limit. Shrink or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, struct.error) as error:
        raise CorruptImage(path, error) from None


def _within_limit(header: Header) -> Header:
    if header.shape[1] * header.shape[2] > MAX_PIXELS:
        raise Image.DecompressionBombError
    return header


def _only_page(file: tifffile.TiffFile) -> tifffile.TiffPage:
    """Return the first page. Smaller pages are previews of it."""
    page = file.pages.first
    count = sum(other.size >= page.size for other in file.pages)
    if count > 1:
        raise ValueError(f"it has {count} pages, and a sample is one image, so save each page as a file")
    if page.samplesperpixel > _CHANNELS.get(tifffile.PHOTOMETRIC(page.photometric), 4) + 1:
        raise ValueError(f"it has {page.samplesperpixel} bands, and an image is grey or RGB")
    return page


def read_header(path: Path) -> Header:
    with _opened(path) as (_, header):
        return header


def decode(path: Path) -> Decoded:
    with _opened(path) as (image, header):
        if isinstance(image, tifffile.TiffPage):
            values = np.moveaxis(image.asarray(squeeze=False)[:, 0], 3, 1).reshape(-1, *header.shape[1:])
            has_alpha = any(image.extrasamples) and len(values) > header.shape[0]
            kept = values[: header.shape[0] + has_alpha]
            return _deep(kept, image.tags.valueof(ExifTags.Base.Orientation, 1))
        if image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False):
            warn_once(f"Some images in {path.parent} have several frames. Only the first is read.")
        if header.is_deep:
            is_kept_deep = image.mode in _DEEP_MODES
            stored = np.asarray(image) if is_kept_deep else imagecodecs.png_decode(path.read_bytes())
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            return _deep(np.atleast_3d(stored).transpose(2, 0, 1), orientation)
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
        pixels = np.array(upright.convert("L" if header.shape[0] == 1 else "RGB"))
        return Decoded(np.atleast_3d(pixels).transpose(2, 0, 1))


def decode_stored(path: Path) -> tuple[Array, Array | None]:
    """Return a mask's upright values as (height, width, channels), any opacity last, and any palette."""
    with _opened(path) as (image, header):
        if not (header.is_deep or isinstance(image, tifffile.TiffPage)):
            upright = ImageOps.exif_transpose(image)
            if upright.mode == "P":
                colours = np.array(upright.getpalette(), np.uint8).reshape(-1, 3)
                return np.asarray(upright), np.pad(colours, ((0, 256 - len(colours)), (0, 0)))
            return np.asarray(upright.convert("L" if upright.mode in ("1", "L") else "RGBA")), None
    return decode(path).values.transpose(1, 2, 0), None


def read_orientation(path: Path) -> tuple[int, tuple[int, int]]:
    """Return the EXIF orientation that `decode` follows, and the upright height and width."""
    with _opened(path) as (image, header):
        _, height, width = header.shape
        if isinstance(image, tifffile.TiffPage):
            orientation = image.tags.valueof(ExifTags.Base.Orientation, 1)
        else:
            orientation = _exif(image, path).get(ExifTags.Base.Orientation, 1)
            if image.format == "TIFF":  # Pillow gives its size upright.
                return orientation, (height, width)
    return orientation, (width, height) if _TURNS.get(orientation, 0) % 2 else (height, width)


def _exif(image: Image.Image, path: Path) -> Image.Exif:
    """Pillow decodes a whole PNG to look for tags after its pixels, so first see whether it may have any."""
    if image.format == "PNG":
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            end = stream.read().lower()
        if b"exif" not in end and b"adobe.xmp" not in end:
            return Image.Image.getexif(image)
    return image.getexif()


def turned(values: Array, orientation: int) -> Array:
    """Return (channels, height, width) as they are stored, upright."""
    mirrored = values[:, :, ::-1] if orientation in _MIRRORED else values
    return np.rot90(mirrored, _TURNS.get(orientation, 0), (1, 2))


def _deep(values: Array, orientation: int) -> Decoded:
    upright = turned(values, orientation)
    if len(upright) in (1, 3):
        return Decoded(upright)
    opaque = 1 if upright.dtype.kind == "f" else np.iinfo(upright.dtype).max
    return Decoded(upright[:-1], (upright[-1:] / opaque).astype(np.float32))
