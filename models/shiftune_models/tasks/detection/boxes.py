"""A picture's boxes. Labels, outputs and predictions are all arrays of these."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, total_ordering

import numpy as np

from shiftune_models.arrays import Array


@total_ordering
@dataclass(frozen=True, eq=False)
class Boxes:
    """They are in the upright picture's own pixels. A picture that holds nothing has no rows."""

    size: tuple[int, int]  # the picture's height and width
    corners: Array  # left, top, right and bottom
    classes: Array
    scores: Array  # A label's are 1.
    # A label's regions in which a class counts neither as found nor as missed, such as COCO's crowds.
    crowds: Array = field(default_factory=lambda: np.zeros((0, 4)))
    crowd_classes: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def only(self, rows: Array) -> "Boxes":
        return replace(self, corners=self.corners[rows], classes=self.classes[rows], scores=self.scores[rows])

    def best_first(self) -> "Boxes":
        return self.only(np.argsort(-self.scores, kind="stable"))

    def extents(self, decimals: int) -> list[list[float]]:
        """Return each box's left, top, width and height."""
        corners = self.corners.astype(np.float64)
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(decimals).tolist()

    @cached_property
    def _key(self) -> tuple[bytes, ...]:
        parts = (self.size, self.classes, self.corners, self.scores, self.crowd_classes, self.crowds)
        return tuple(np.asarray(part, ">f8").tobytes() for part in parts)

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Boxes) else NotImplemented

    def __lt__(self, other: "Boxes") -> bool:
        return self._key < other._key

    def __hash__(self) -> int:
        return hash(self._key)


def as_array(pictures: Iterable[Boxes]) -> Array:
    return np.fromiter(pictures, object)


def areas(corners: Array) -> Array:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])


def intersections(ours: Array, theirs: Array) -> Array:
    """Return the area that each of our boxes, one a row, shares with each of theirs."""
    width = np.minimum.outer(ours[:, 2], theirs[:, 2]) - np.maximum.outer(ours[:, 0], theirs[:, 0])
    height = np.minimum.outer(ours[:, 3], theirs[:, 3]) - np.maximum.outer(ours[:, 1], theirs[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def partners(ours: Boxes, theirs: Boxes, least: Iterable[float]) -> Array:
    """Return the row of each of our boxes' partner among theirs, or -1, at each least IoU.

    Ours choose in turn. Each takes the free box of its class that it overlaps most, or the last of equals.
    """
    least = list(least)
    first, second = (np.asarray(x.corners, np.float64) for x in (ours, theirs))
    shared = intersections(first, second)
    overlaps = shared / np.maximum(np.add.outer(areas(first), areas(second)) - shared, 1e-12)
    rows, columns = np.nonzero((overlaps >= min(least)) & np.equal.outer(ours.classes, theirs.classes))
    values = overlaps[rows, columns]
    order = np.lexsort((-columns, -values, rows))
    pairs = list(zip(*(x[order].tolist() for x in (rows, columns, values)), strict=True))
    found = np.full((len(least), len(first)), -1)
    for own, limit in zip(found, least, strict=True):
        takers: dict[int, int] = {}
        latest = -1
        for row, column, value in pairs:
            if value >= limit and row != latest and column not in takers:
                takers[column] = latest = row
        own[list(takers.values())] = list(takers)
    return found
