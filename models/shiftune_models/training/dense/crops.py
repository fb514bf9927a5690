"""Random crops of scenes, with their targets. A batch depends only on the seed and the step."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftune_models.arrays import Array
from shiftune_models.data.batches import send
from shiftune_models.data.scene_maps import GRID, as_batch, maps_of
from shiftune_models.data.scenes import Scene
from shiftune_models.nets.standardiser import moments_of, pooled, with_detail
from shiftune_models.tasks.maps import MapHead

_MEASURED_SCENES = 64  # of a domain
_MEASURED_SIDE = 640  # A larger scene is standardised by tiles.
_MARKED_SCENES = 512
_KEPT_BYTES = 128_000_000  # of targets


@dataclass(frozen=True)
class Drawn:
    layers: list[Tensor]  # the pixels, and then any feature maps
    moments: Tensor | None  # of each crop's whole scene
    targets: Tensor | None


def _cut(maps: Sequence[Array], top: int, left: int, side: int) -> list[Array]:
    strides = [len(maps[0]) // len(each) for each in maps]
    return [
        each[top // n : (top + side) // n, left // n : (left + side) // n]
        for each, n in zip(maps, strides, strict=True)
    ]


def _filled(part: Array, side: int, **how: Any) -> Array:
    """Pad the part of a scene that is smaller than a crop."""
    below, beside = side - part.shape[0], side - part.shape[1]
    return np.pad(part, ((0, below), (0, beside), (0, 0)), **how) if below or beside else part


def _tile_moments(scenes: Array, row: int, down: int, across: int) -> Tensor:
    maps = maps_of(scenes[row])
    top, left = (
        min(number * _MEASURED_SIDE, max(length - _MEASURED_SIDE, 0))
        for number, length in zip((down, across), maps[0].shape, strict=False)
    )
    layers = as_batch([_cut(maps, top, left, _MEASURED_SIDE)], torch.device("cpu"))
    return moments_of(with_detail(layers))[0]


def _targets(head: MapHead, scenes: Array, labels: Any, row: int) -> Array:
    height, width, _ = Scene.of(scenes[row]).pixels.shape
    return head.targets(labels[row], (height, width)).transpose(1, 2, 0)


class Crops:
    """It cuts them from these `rows` of `scenes`. `labels` has a label for each of those rows, by number."""

    def __init__(
        self, head: MapHead, scenes: Array, rows: Array, labels: Any = None, from_source: bool = False
    ) -> None:
        self.head = head
        self.scenes = scenes
        self.rows = rows
        self.labels = labels
        self.from_source = from_source
        self._moments = cache(partial(_tile_moments, scenes))
        if labels is not None:
            targets = partial(_targets, head, scenes, labels)
            self._targets = lru_cache(_KEPT_BYTES // targets(int(rows[0])).nbytes + 1)(targets)

    def domain_moments(self) -> Tensor:
        rows = np.unique(self.rows)[:_MEASURED_SCENES].tolist()  # Rows are stored in a random order.
        centres = (np.array(Scene.of(self.scenes[row]).pixels.shape[:2]) // 2 for row in rows)
        tiles = (tuple((centre // _MEASURED_SIDE).tolist()) for centre in centres)
        return pooled(torch.stack([self._moments(row, *tile) for row, tile in zip(rows, tiles, strict=True)]))

    @cached_property
    def _landmarks(self) -> list[list[tuple[int, Array]]]:
        """Return for each class the scenes that show it, and some of its pixels there."""
        if self.labels is None:
            return []
        by_class = defaultdict[int, list[tuple[int, Array]]](list)
        rows, copies = np.unique(self.rows, return_counts=True)
        for row, count in zip(rows[:_MARKED_SCENES].tolist(), copies, strict=False):
            marks = self.head.landmarks(self._targets(row).transpose(2, 0, 1))
            for number in np.unique(marks[:, 0]):
                by_class[number] += [(row, marks[marks[:, 0] == number, 1:] * self.head.stride)] * count
        return list(by_class.values())

    def _place(self, random: np.random.Generator, side: int, at_landmark: bool) -> tuple[int, Array]:
        """Return a row, and the centre of a crop of it."""
        if at_landmark and self._landmarks:
            shown = self._landmarks[random.integers(len(self._landmarks))]
            row, pixels = shown[random.integers(len(shown))]
            return row, pixels[random.integers(len(pixels))] + side * random.uniform(-1 / 3, 1 / 3, 2)
        row = int(self.rows[random.integers(len(self.rows))])
        return row, random.random(2) * Scene.of(self.scenes[row]).pixels.shape[:2]

    def draw(
        self, seed: Sequence[int], count: int, side: int, device: torch.device, with_moments: bool = True
    ) -> Drawn:
        """The first half are a fair sample. With labels, the others show each class equally often."""
        random, stride = np.random.default_rng(seed), self.head.stride
        crops, moments, targets = [], [], []
        for number in range(count):
            row, centre = self._place(random, side, number >= count / 2)
            maps = maps_of(self.scenes[row])
            top, left = (
                max(min(round((middle - side / 2) / GRID) * GRID, length - side), 0)
                for middle, length in zip(centre.tolist(), maps[0].shape, strict=False)
            )
            parts = zip(_cut(maps, top, left, side), maps, strict=True)
            crops.append([_filled(x, side * len(whole) // len(maps[0]), mode="edge") for x, whole in parts])
            if with_moments:
                moments.append(self._moments(row, top // _MEASURED_SIDE, left // _MEASURED_SIDE))
            if self.labels is not None:
                cells = side // stride
                part = self._targets(row)[top // stride :, left // stride :][:cells, :cells]
                targets.append(_filled(part, cells, constant_values=self.head.padding))
        return Drawn(
            as_batch(crops, device),
            send(torch.stack(moments), device) if moments else None,
            send(torch.from_numpy(np.stack(targets)).permute(0, 3, 1, 2), device) if targets else None,
        )
