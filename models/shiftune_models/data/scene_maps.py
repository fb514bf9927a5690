"""A scene with its feature maps, as one row of bytes.

The row is the scene's own, and then a header, the maps and their means. The first map is the pixels again.
They are padded to a multiple of `GRID`, and each map covers just that, so aligned crops are plain slices.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from shiftune_models.arrays import Array
from shiftune_models.data.scenes import Scene

GRID = 16  # the largest stride
_SCENE_HEADER_BYTES = 16

Levels = Sequence[Sequence[int]]  # the stride and the channels of each feature map


def padded(pixels: Array) -> Array:
    """Repeat the last row and column up to a multiple of `GRID`."""
    below, beside = (-side % GRID for side in pixels.shape[:2])
    return np.pad(pixels, ((0, below), (0, beside), (0, 0)), "edge") if below or beside else pixels


def _header_start(scene: Scene) -> int:
    return 4 * math.ceil((_SCENE_HEADER_BYTES + scene.pixels.size) / 4)


def blank_row(scene: Scene, levels: Levels) -> Array:
    """Return a row whose feature maps and means are 0, to be filled in place."""
    pixels = padded(scene.pixels)
    area = math.prod(pixels.shape[:2])
    header = np.array([len(levels), *np.ravel(levels)], np.int32).view(np.uint8)
    own, start = scene.row(), _header_start(scene)
    feature_bytes = sum(2 * channels * area // stride**2 for stride, channels in levels)
    mean_bytes = 4 * sum(channels for _, channels in levels)
    length = start + len(header) + pixels.size + feature_bytes + mean_bytes
    row = np.zeros(length + -length % 4, np.uint8)
    row[: len(own)] = own
    row[start : start + len(header)] = header
    maps_of(row)[0][:] = pixels
    return row


def _levels_of(row: Array, start: int) -> list[list[int]]:
    if start >= len(row):
        return []
    count = int(np.frombuffer(row, np.int32, 1, start)[0])
    return np.frombuffer(row, np.int32, 2 * count, start + 4).reshape(count, 2).tolist()


def maps_of(row: Array) -> list[Array]:
    """Return the padded pixels and then each float16 map, as views with their channels last.

    A row without features has only its pixels.
    """
    scene = Scene.of(row)
    start = _header_start(scene)
    levels = _levels_of(row, start)
    if not levels:
        return [padded(scene.pixels)]
    height, width = (side + -side % GRID for side in scene.pixels.shape[:2])
    start += 4 + 8 * len(levels)
    maps: list[Array] = []
    for stride, channels in [(1, 3), *levels]:
        shape = height // stride, width // stride, channels
        maps.append(np.ndarray(shape, np.float16 if maps else np.uint8, row, start))
        start += maps[-1].nbytes
    return maps


def means_of(row: Array) -> Array:
    """Return the vector that sums up a scene. Without features, it has the moments of each colour."""
    scene = Scene.of(row)
    width = sum(channels for _, channels in _levels_of(row, _header_start(scene)))
    if width:
        return row[-4 * width :].view(np.float32)
    colours = scene.pixels[::4, ::4].reshape(-1, 3) / np.float32(255)
    return np.concatenate([colours.mean(0), colours.std(0)])


def as_batch(crops: Sequence[Sequence[Array]], device: torch.device) -> list[Tensor]:
    """Stack equal crops of `maps_of`, as float32 of shape (crops, channels, height, width)."""
    stacked = (torch.from_numpy(np.stack(level)) for level in zip(*crops, strict=True))
    pixels, *maps = (x.to(device, non_blocking=True).permute(0, 3, 1, 2).float() for x in stacked)
    return [pixels / 255, *maps]
