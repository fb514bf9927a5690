"""Scenes that a Python program holds. They are saved as files with a manifest, one at a time."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from PIL import Image, ImageOps

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.rows import ROW_COLUMN
from shiftune_models.errors import InputError
from shiftune_models.inputs.datasets import each_item, seeded
from shiftune_models.inputs.images.decoding import read_orientation
from shiftune_models.inputs.images.kind import ImageMemory
from shiftune_models.inputs.scenes.boxes.memory import boxes_text
from shiftune_models.inputs.scenes.listed import BOXES_SUFFIX
from shiftune_models.inputs.scenes.samples import has_places

_PICTURE_KEYS = ("image", "img", "pixel_values")
_MASK_KEYS = ("mask", "annotation", "segmentation", "label", "labels", "target")
_SMALLEST_SIDE = 6  # A label with four or five columns is a table of boxes.


class SceneMemory(ImageMemory):
    unsaved = ()  # An array may hold pictures of several sizes.

    def save(self, given: Any, role: str, folder: Path, data: DataConfig | None) -> str | None:
        x, y = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
        is_array = isinstance(x, np.ndarray | torch.Tensor) and x.dtype != object
        if hasattr(x, "iloc") or (is_array and y is None) or (data and not has_places(data)):
            return None
        with seeded(0):  # One fixed draw of any random transforms keeps pictures and labels together.
            if not (data or _are_scenes(x, y, is_array)):
                return None
            is_labelled = role not in ("target", "input")
            rows = [
                self._save(picture, label if is_labelled else None, folder, number)
                for number, (picture, label) in enumerate(_pairs(x, y, role))
            ]
        with (folder / "scenes.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([("path", ROW_COLUMN, "label"), *rows])
        return "scenes.csv"

    def _save(self, picture: Any, label: Any, folder: Path, number: int) -> tuple[str, int, str]:
        stem = folder / str(number)
        content = picture.read_bytes() if isinstance(picture, Path) else picture
        name = self.save_sample(content, stem) or _save_pixels(content, stem)
        if label is None:
            return name, number, ""
        text = boxes_text(label, read_orientation(folder / name)[1], f"The label of picture {number}")
        if text is None:
            return name, number, _save_mask(label, folder / f"{number}_mask")
        stem.with_suffix(BOXES_SUFFIX).write_text(text, "utf-8")
        return name, number, f"{number}{BOXES_SUFFIX}"


def _pairs(x: Any, y: Any, role: str) -> Iterator[tuple[Any, Any]]:
    if y is None:
        return map(_parts, each_item(x, role))
    if len(x) != len(y):
        raise InputError(f"The {role} data has {len(x):,} pictures and {len(y):,} labels. Give one for each.")
    return ((x[number], y[number]) for number in range(len(x)))


def _parts(item: Any) -> tuple[Any, Any]:
    """Return an item's picture and its label, or None for what it lacks."""
    if isinstance(item, Mapping):
        picture, mask = (
            next((item[x] for x in keys if x in item), None) for keys in (_PICTURE_KEYS, _MASK_KEYS)
        )
        return picture, item if "boxes" in item else mask
    return (item[0], item[1]) if isinstance(item, tuple) and len(item) > 1 else (item, None)


def _are_scenes(x: Any, y: Any, is_array: bool) -> bool:
    """Return whether the first label is a mask or boxes, or else the pictures differ in size."""
    if y is None:
        picture, label = _parts(next(iter(x), None))
    else:
        picture, label = next(iter(x), None), next(iter(y), None)
    if label is None:
        shapes = {getattr(own, "shape", ()) for own in x} if isinstance(x, list) else set()
        return len(shapes) > 1 and all(len(shape) == 3 for shape in shapes)
    first = label[0] if isinstance(label, list) and label else label
    if isinstance(first, Mapping):
        return "boxes" in first or "bbox" in first
    shape = label.size if isinstance(label, Image.Image) else getattr(label, "shape", ())
    is_picture = len(getattr(picture, "shape", (1, 1))) > 1
    return is_picture and sum(side >= _SMALLEST_SIDE for side in shape) > 1


def _as_array(values: Any) -> Array:
    """Return it with its channels last, and as bytes if it has whole numbers that fit."""
    array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3):
        raise ValueError(f"a picture or a mask has the shape {array.shape} and the type {array.dtype}")
    if array.ndim == 3 and len(array) <= 4 < array.shape[2]:
        array = array.transpose(1, 2, 0)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    fits = array.dtype.kind == "i" and 0 <= array.min() <= array.max() <= 255
    return array.astype(np.uint8) if fits else array


def _save_pixels(picture: Any, stem: Path) -> str:
    pixels = _as_array(picture)
    tifffile.imwrite(
        stem.with_suffix(".tif"), pixels, photometric="minisblack" if pixels.ndim == 2 else "rgb"
    )
    return f"{stem.name}.tif"


def _save_mask(label: Any, stem: Path) -> str:
    if isinstance(label, Image.Image) and label.mode in ("1", "L", "P", "RGB", "RGBA"):
        ImageOps.exif_transpose(label).save(stem.with_suffix(".png"))
        return f"{stem.name}.png"
    np.save(stem.with_suffix(".npy"), _as_array(label))
    return f"{stem.name}.npy"
