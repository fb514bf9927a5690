"""An encoded scene: a whole picture at the size that a model works at. Sizes differ, so it is ragged."""

from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array

_HEADER_BYTES = 16


@dataclass(frozen=True)
class Scene:
    pixels: Array  # uint8, of shape (height, width, 3)
    own_size: tuple[int, int]  # the upright picture's height and width, in which labels and outputs are

    @classmethod
    def of(cls, row: Array) -> "Scene":
        """Open an encoded sample without copying it. Whatever follows its pixels is passed over."""
        own_height, own_width, height, width = np.frombuffer(row[:_HEADER_BYTES], np.int32).tolist()
        pixels = row[_HEADER_BYTES : _HEADER_BYTES + 3 * height * width]
        return cls(pixels.reshape(height, width, 3), (own_height, own_width))

    def row(self) -> Array:
        header = np.array([*self.own_size, *self.pixels.shape[:2]], np.int32)
        return np.concatenate([header.view(np.uint8), self.pixels.ravel()])
