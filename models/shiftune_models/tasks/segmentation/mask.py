"""A picture's mask. Labels, outputs and predictions are all arrays of these."""

import zlib
from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array

IGNORED = 255  # A pixel of this value counts in no loss and no metric.
MOST_CLASSES = 254


@dataclass(frozen=True, order=True)
class Mask:
    """It has the number of each pixel's class, at the upright picture's own size.

    It stays compressed, so that the masks of many pictures fit in memory.
    """

    size: tuple[int, int]  # height and width
    content: bytes
    certainty: float = 1.0

    @classmethod
    def of(cls, classes: Array, certainty: float = 1.0) -> "Mask":
        height, width = classes.shape
        return cls((height, width), zlib.compress(classes.astype(np.uint8).tobytes(), 1), certainty)

    def array(self) -> Array:
        return np.frombuffer(zlib.decompress(self.content), np.uint8).reshape(self.size)

    def resized(self, size: tuple[int, int]) -> Array:
        """Return the class at the centre of each new pixel, so that classes are never blended."""
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(self.size, size, strict=True)
        )
        return self.array()[rows][:, columns]

    def areas(self, count: int) -> Array:
        """Return the number of pixels of each of `count` classes."""
        return np.bincount(self.array().ravel(), minlength=count)[:count]
