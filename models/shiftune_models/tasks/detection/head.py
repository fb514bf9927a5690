"""A detector's last layer. Each cell scores every class, and gives the box of the object that it is in.

It follows CenterNet (Zhou et al., 2019). As in TTFNet (Liu et al., 2020), all cells near a centre learn the
box, which takes far fewer steps. The scores learn by the quality focal loss (Li et al., 2020).
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.detection.boxes import Boxes
from shiftune_models.tasks.detection.decoding import USUAL_SIDE, BoxGraph, find_boxes
from shiftune_models.tasks.maps import MapHead, Size

if TYPE_CHECKING:
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

# The targets' maps. A share is a cell's part of its object, and the last four are as the head gives them.
_COUNTS, _CLASS, _HEAT, _SHARE, _ACROSS, _DOWN, _LOG_WIDTH, _LOG_HEIGHT = range(8)
_SPREAD = 0.17  # of a box's side: the standard deviation of its heat
_LEAST_SPREAD = 0.5  # cells
_LEAST_HEAT = 0.05
_PRIOR = 4.0  # It is taken from each logit, so that a new head finds next to nothing.
_SURE, _DOUBTFUL = 0.4, 0.15  # A teacher's box of a score between these is neither taught nor denied.
_MEASURED_LABELS, _MEASURED_SIDE = 16, 256


@dataclass(frozen=True)
class BoxHead(MapHead):
    """Its maps are a score for each class, the way to the centre in sides of the box, and the log sides."""

    classes: int
    stride = 4
    zoom = 0.55  # Objects seldom have the same size in two domains.

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.classes + 4

    def targets(self, label: Boxes, size: Size) -> Array:
        height, width = (math.ceil(side / self.stride) for side in size)
        maps = np.zeros((8, height, width), np.float32)
        maps[_COUNTS] = 1
        scale = np.tile(np.divide(size, label.size)[::-1], 2) / self.stride
        for left, top, right, bottom in (label.crowds * scale).clip(0):
            maps[_COUNTS, int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = 0
        corners = label.corners * scale
        sides = (corners[:, 2:] - corners[:, :2]).clip(1 / self.stride)
        centres = (corners[:, 2:] + corners[:, :2]) / 2
        # The smaller of two wins a tie, and the order of the labels changes nothing.
        for number in np.lexsort((label.classes, *corners.T, -sides.prod(axis=1))):
            _paint(maps, centres[number], sides[number], label.classes[number])
        return maps

    def landmarks(self, targets: Array) -> Array:
        rows, columns = np.nonzero(targets[_HEAT] == 1)
        return np.column_stack([targets[_CLASS, rows, columns].astype(int), rows, columns])

    def zoomed(self, targets: "Tensor", cells: int) -> "Tensor":
        """Each cell takes the object of the nearest one, and reckons its box anew."""
        import torch

        factor = cells / targets.shape[-1]
        middles = (torch.arange(cells, device=targets.device) + 0.5) / factor
        nearest = middles.long()
        targets, gaps = targets[:, :, nearest][..., nearest], (nearest + 0.5 - middles) / USUAL_SIDE
        targets[:, _ACROSS] += gaps / targets[:, _LOG_WIDTH].exp()
        targets[:, _DOWN] += gaps[:, None] / targets[:, _LOG_HEIGHT].exp()
        targets[:, _LOG_WIDTH:] += math.log(factor)
        return targets

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Each object counts the same for the boxes. For the scores, it counts as the root of its area."""
        import torch
        from torch.nn import functional

        scores, boxes = logits[:, : self.classes].float() - _PRIOR, logits[:, self.classes :].float()
        heat, shares = labels[:, _HEAT, None], labels[:, _SHARE, None]
        numbers = torch.arange(self.classes, device=logits.device)[:, None, None]
        wanted = (labels[:, _CLASS, None] == numbers) * heat
        smallness = shares / heat.clamp(min=_LEAST_HEAT) * heat.sum() / shares.sum().clamp(min=1e-6)
        weights = torch.where(wanted > 0, smallness.sqrt(), labels[:, _COUNTS, None])
        errors = functional.binary_cross_entropy_with_logits(scores, wanted, reduction="none")
        errors = errors * (scores.sigmoid() - wanted).square() * weights
        misses = (boxes - labels[:, _ACROSS:]).abs() * shares
        return errors.sum() / heat.sum().clamp(min=1) + misses.sum() / shares.sum().clamp(min=1)

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        """Return the loss of the best of a few even maps, whose boxes have the mean size under any zoom."""
        import torch

        some = [label for label in labels if len(label.classes)][:_MEASURED_LABELS] or labels[:1]
        sides = (_MEASURED_SIDE * np.exp(np.linspace(-self.zoom, self.zoom, len(some)))).astype(int)
        parts = [self.targets(x, (side, side)).reshape(8, -1) for x, side in zip(some, sides, strict=True)]
        maps = torch.from_numpy(np.hstack(parts))[None, ..., None]
        shares = maps[:, _SHARE, None]
        box = (maps[:, _ACROSS:] * shares).sum((0, 2, 3)) / shares.sum().clamp(min=1)
        evens = (torch.cat([torch.full((self.classes,), float(x)), box])[:, None, None] for x in range(4))
        return min(self.loss(x.expand(1, -1, *maps.shape[2:]), maps).item() for x in evens)

    def activate(self, logits: "Tensor") -> "Tensor":
        import torch

        scores, boxes = logits.split([self.classes, 4], dim=-3)
        return torch.cat([(scores - _PRIOR).sigmoid(), boxes], dim=-3)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        scores, boxes = nodes.part(logits, 0, self.classes, -3), nodes.part(logits, -4, self.width, -3)
        scores = nodes.add("Sigmoid", nodes.add("Sub", scores, nodes.constant(_PRIOR, np.float32)))
        return nodes.add("Concat", scores, boxes, axis=-3)

    def decode(self, maps: "Tensor", size: Size, own_size: Size) -> Boxes:
        return find_boxes(maps, self.stride * np.divide(own_size, size)[::-1], own_size)

    def guess(self, maps: "Tensor", size: Size) -> Boxes:
        found = self.decode(maps, size, size)
        doubtful = found.only((found.scores >= _DOUBTFUL) & (found.scores < _SURE))
        return replace(
            found.only(found.scores >= _SURE), crowds=doubtful.corners, crowd_classes=doubtful.classes
        )

    def decode_onnx(self, nodes: "Nodes", maps: str, size: str, own_size: str) -> dict[str, str]:
        sides, ends = (
            nodes.cast(nodes.add("Gather", x, nodes.integers(1, 0)), np.float32) for x in (size, own_size)
        )
        cell = nodes.add("Mul", nodes.add("Div", ends, sides), nodes.constant(self.stride, np.float32))
        return BoxGraph(nodes, self.classes, maps, cell, ends).boxes()


def _paint(maps: Array, centre: Array, sides: Array, number: int) -> None:
    """Give an object the cells near its centre in which no other one is warmer."""
    spreads = (_SPREAD * sides).clip(_LEAST_SPREAD)
    across, down = map(_bell, centre, spreads, maps.shape[:0:-1])
    near = np.ix_(np.flatnonzero(down >= _LEAST_HEAT), np.flatnonzero(across >= _LEAST_HEAT))
    heat = (down[near[0]] * across[near[1]]).astype(np.float32)
    is_own = heat >= maps[_HEAT][near].clip(_LEAST_HEAT)
    rows, columns, heat = (x[is_own] for x in np.broadcast_arrays(*near, heat))
    ways = (centre - np.column_stack([columns, rows]) - 0.5) / sides
    values = 1, number, heat, heat / heat.sum(), *ways.T, *np.log(sides / USUAL_SIDE)
    maps[:, rows, columns] = np.broadcast_arrays(*values)


def _bell(centre: float, spread: float, cells: int) -> Array:
    """Return a Gaussian that is 1 at the nearest cell."""
    squares = np.square((np.arange(cells) + 0.5 - centre) / spread)
    return np.exp((squares.min() - squares) / 2)
