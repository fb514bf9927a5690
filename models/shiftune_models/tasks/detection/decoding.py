"""From a detector's maps to its boxes: once in NumPy, and once more in ONNX.

Each peak of a class's smoothed scores offers its box, and the weaker of two that overlap is dropped. All
cells that gave nearly the same box then vote on where it lies (Gidaris and Komodakis, 2015).
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.detection.boxes import Boxes, areas, intersections

if TYPE_CHECKING:
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

USUAL_SIDE = 4.0  # cells
LEAST_SCORE = 0.05
MOST_BOXES = 2000
_MOST_VOTERS = 1500
_MOST_GROWTH = 8.0  # the logarithm of a side over the usual one
_SMOOTHING = 0.6  # of a cell's score comes from the nine cells around it
_SAME_OBJECT = 0.5  # IoU


def find_boxes(maps: "Tensor", cell: Array, own_size: tuple[int, int]) -> Boxes:
    """`cell` is the width and height of one, in the picture's own pixels."""
    from torch.nn import functional

    maps = maps.float().cpu()
    around = functional.avg_pool2d(maps[:-4], 3, 1, 1, count_include_pad=False)
    smooth = maps[:-4].lerp(around, _SMOOTHING)
    is_peak = smooth == functional.max_pool2d(smooth, 3, 1, 1)
    peaks, voters = (
        _best_cells(scores.numpy(), maps[-4:].numpy(), most, cell, own_size)
        for scores, most in ((smooth * is_peak, MOST_BOXES), (smooth, _MOST_VOTERS))
    )
    is_kept = np.ones(len(peaks.scores), bool)
    for row, repeats in enumerate(_same_object(peaks, peaks)):
        if is_kept[row]:
            is_kept[row + 1 :] &= ~repeats[row + 1 :]
    kept = peaks.only(is_kept)
    votes, own = _same_object(kept, voters) * voters.scores**2, kept.scores[:, None] ** 2
    corners = (votes @ voters.corners + own * kept.corners) / (votes.sum(axis=1, keepdims=True) + own)
    return Boxes(
        own_size, corners.clip(max=np.array(own_size[::-1] * 2, np.float32)), kept.classes, kept.scores
    )


def _best_cells(scores: Array, shapes: Array, most: int, cell: Array, own_size: tuple[int, int]) -> Boxes:
    places = np.flatnonzero(scores > LEAST_SCORE)
    places = places[np.argsort(-scores.flat[places], kind="stable")[:most]]
    classes, rows, columns = np.unravel_index(places, scores.shape)
    ways, logs = np.hsplit(shapes[:, rows, columns].T, 2)
    sides, ends = USUAL_SIDE * np.exp(logs.clip(-_MOST_GROWTH, _MOST_GROWTH)) * cell, own_size[::-1]
    centres = ((np.column_stack([columns, rows]) + 0.5) * cell + ways * sides).clip(0, ends)
    corners = np.hstack([(centres - sides / 2).clip(0), (centres + sides / 2).clip(max=ends)])
    return Boxes(own_size, corners.astype(np.float32), classes, scores.flat[places])


def _same_object(ours: Boxes, theirs: Boxes) -> Array:
    shared = intersections(ours.corners, theirs.corners)
    unions = np.add.outer(areas(ours.corners), areas(theirs.corners)) - shared
    return (shared > _SAME_OBJECT * unions) & np.equal.outer(ours.classes, theirs.classes)


class BoxGraph:
    """It adds `find_boxes` to a graph. `maps` has a batch of one, and `ends` is the width and height."""

    def __init__(self, nodes: "Nodes", classes: int, maps: str, cell: str, ends: str) -> None:
        self.nodes = nodes
        self.classes = classes
        self.maps = maps
        self.cell = cell
        self.ends = ends

    def boxes(self) -> dict[str, str]:
        nodes, add = self.nodes, self.nodes.add
        window: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}
        scores = nodes.part(self.maps, 0, self.classes, 1)
        change = add("Sub", add("AveragePool", scores, **window), scores)
        smooth = add("Add", scores, add("Mul", change, self._number(_SMOOTHING)))
        is_peak = nodes.cast(add("Equal", smooth, add("MaxPool", smooth, **window)), np.float32)
        peaks = self._best_cells(add("Mul", smooth, is_peak), MOST_BOXES)
        rows = self._unrepeated(peaks)
        kept = {name: add("Gather", x, rows) for name, x in peaks.items()}
        return kept | {"boxes": self._voted(kept, self._best_cells(smooth, _MOST_VOTERS))}

    def _number(self, value: float) -> str:
        return self.nodes.constant(value, np.float32)

    def _widened(self, values: str, *axes: int) -> str:
        return self.nodes.add("Unsqueeze", values, self.nodes.integers(*axes))

    def _best_cells(self, scores: str, most: int) -> dict[str, str]:
        """Those with too low a score stay in, with a score of 0."""
        nodes, add = self.nodes, self.nodes.add
        flat = add("Reshape", scores, nodes.integers(-1))
        places = nodes.largest(flat, add("Min", add("Shape", flat), nodes.integers(most)))
        height, width = (add("Shape", scores, start=axis, end=axis + 1) for axis in (2, 3))
        cells = add("Mod", places, add("Mul", height, width))
        shapes = add("Reshape", nodes.part(self.maps, -4, self.classes + 4, 1), nodes.integers(4, -1))
        shapes = add("Transpose", add("Gather", shapes, cells, axis=1))
        logs = add("Clip", nodes.part(shapes, 2, 4, 1), *map(self._number, (-_MOST_GROWTH, _MOST_GROWTH)))
        sides = add("Mul", add("Mul", add("Exp", logs), self._number(USUAL_SIDE)), self.cell)
        at = add("Concat", *(self._widened(add(x, cells, width), 1) for x in ("Mod", "Div")), axis=1)
        middles = add("Mul", add("Add", nodes.cast(at, np.float32), self._number(0.5)), self.cell)
        centres = self._inside(add("Add", middles, add("Mul", nodes.part(shapes, 0, 2, 1), sides)))
        halves = add("Mul", sides, self._number(0.5))
        return {
            "boxes": add("Concat", *(self._inside(add(x, centres, halves)) for x in ("Sub", "Add")), axis=1),
            "scores": add("ThresholdedRelu", add("Gather", flat, places), alpha=LEAST_SCORE),
            "classes": add("Div", places, add("Mul", height, width)),
        }

    def _inside(self, points: str) -> str:
        return self.nodes.add("Min", self.nodes.add("Relu", points), self.ends)

    def _unrepeated(self, peaks: dict[str, str]) -> str:
        """Return the rows that no better box of their class repeats, in their order."""
        nodes, add = self.nodes, self.nodes.add
        is_own = add("Equal", self._widened(nodes.integers(*range(self.classes)), 0, 2), peaks["classes"])
        scores = add("Where", is_own, peaks["scores"], self._number(0))
        limits = nodes.integers(MOST_BOXES), self._number(_SAME_OBJECT), self._number(LEAST_SCORE)
        found = add("NonMaxSuppression", self._widened(peaks["boxes"], 0), scores, *limits)
        return add("Unique", add("Gather", found, nodes.constant(2, np.int64), axis=1))  # It sorts them.

    def _voted(self, kept: dict[str, str], voters: dict[str, str]) -> str:
        nodes, add = self.nodes, self.nodes.add
        ours, theirs = self._widened(kept["boxes"], 1), self._widened(voters["boxes"], 0)
        starts, ends = (
            nodes.part(add("Max", ours, theirs), 0, 2, 2),
            nodes.part(add("Min", ours, theirs), 2, 4, 2),
        )
        shared = self._areas(add("Concat", starts, ends, axis=2))
        unions = add("Sub", add("Add", self._areas(ours), self._areas(theirs)), shared)
        overlaps = add("Greater", shared, add("Mul", unions, self._number(_SAME_OBJECT)))
        is_same = add("And", overlaps, add("Equal", self._widened(kept["classes"], 1), voters["classes"]))
        votes = add("Where", is_same, add("Mul", voters["scores"], voters["scores"]), self._number(0))
        own = self._widened(add("Mul", kept["scores"], kept["scores"]), 1)
        sums = add("Add", add("MatMul", votes, voters["boxes"]), add("Mul", own, kept["boxes"]))
        corners = add("Div", sums, add("Add", add("ReduceSum", votes, nodes.integers(1)), own))
        return add("Min", corners, add("Concat", self.ends, self.ends, axis=0))

    def _areas(self, corners: str) -> str:
        nodes, add = self.nodes, self.nodes.add
        sides = add("Relu", add("Sub", nodes.part(corners, 2, 4, 2), nodes.part(corners, 0, 2, 2)))
        return add("ReduceProd", sides, nodes.integers(2), keepdims=0)
