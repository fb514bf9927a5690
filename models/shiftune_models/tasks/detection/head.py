"""A detector's last layer. Each cell scores every class, and gives the box of the object that it is in.

It follows CenterNet (Zhou et al., 2019). As in TTFNet (Liu et al., 2020), all cells near a centre learn the
box, which takes far fewer steps. The scores learn by the quality focal loss (Li et al., 2020).
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.detection.boxes import Boxes
from shiftune_models.tasks.maps import MapHead, Size

if TYPE_CHECKING:
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

# The targets' maps. The last four are the box, as the head gives it.
_COUNTS, _CLASS, _HEAT, _SHARE, _BOX = 0, 1, 2, 3, slice(4, 8)
_SPREAD = 0.17  # of a box's side: the standard deviation of its heat
_LEAST_SPREAD = 0.5  # cells
_LEAST_HEAT = 0.05
_PRIOR = 4.0  # It is taken from each logit, so that a new head finds next to nothing.
_USUAL_SIDE = 4.0  # cells
_MOST_GROWTH = 8.0  # the logarithm of a side over the usual one

LEAST_SCORE = 0.05
_MOST_CANDIDATES = 3000
_MOST_BOXES = 1000
_SAME_OBJECT = 0.5  # the IoU above which the weaker box of a class is dropped


@dataclass(frozen=True)
class BoxHead(MapHead):
    """Its maps are a score for each class, the way to the centre in sides of the box, and the log sides."""

    classes: int
    stride: int = 8

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.classes + 4

    def targets(self, label: Boxes, size: Size) -> Array:
        """A cell of zeros counts in no loss."""
        height, width = (math.ceil(side / self.stride) for side in size)
        maps = np.zeros((8, height, width), np.float32)
        maps[_COUNTS] = 1
        corners = label.corners * np.tile(np.divide(size, label.size)[::-1], 2) / self.stride
        sides = (corners[:, 2:] - corners[:, :2]).clip(1 / self.stride)
        centres = (corners[:, 2:] + corners[:, :2]) / 2
        across, down = np.arange(width) + 0.5, np.arange(height)[:, None] + 0.5
        for number in np.argsort(-sides.prod(axis=1), kind="stable"):  # The smaller of two wins a tie.
            (x, y), side = centres[number], sides[number]
            spread = (_SPREAD * side).clip(_LEAST_SPREAD)
            heat = _bell(across - x, spread[0]) * _bell(down - y, spread[1])
            rows, columns = np.nonzero(heat >= maps[_HEAT].clip(_LEAST_HEAT))
            own = heat[rows, columns]
            maps[_CLASS, rows, columns] = label.classes[number]
            maps[_HEAT, rows, columns] = own
            maps[_SHARE, rows, columns] = own / own.sum()
            maps[4, rows, columns] = (x - columns - 0.5) / side[0]
            maps[5, rows, columns] = (y - rows - 0.5) / side[1]
            maps[6:, rows, columns] = np.log(side / _USUAL_SIDE)[:, None]
        return maps

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        import torch
        from torch.nn import functional

        scores, boxes = logits[:, : self.classes].float() - _PRIOR, logits[:, self.classes :].float()
        numbers = torch.arange(self.classes, device=logits.device)[:, None, None]
        heat = (labels[:, _CLASS, None] == numbers) * labels[:, _HEAT, None]
        errors = functional.binary_cross_entropy_with_logits(scores, heat, reduction="none")
        errors = (errors * (scores.sigmoid() - heat).square()).sum(1) * labels[:, _COUNTS]
        misses = (boxes - labels[:, _BOX]).abs().sum(1) * labels[:, _SHARE]
        return errors.sum() / heat.sum().clamp(min=1) + misses.sum() / labels[:, _SHARE].sum().clamp(min=1)

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        return 1.0

    def activate(self, logits: "Tensor") -> "Tensor":
        import torch

        scores, boxes = logits.split([self.classes, 4], dim=-3)
        return torch.cat([(scores - _PRIOR).sigmoid(), boxes], dim=-3)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        scores, boxes = _part(nodes, logits, 0, self.classes, -3), _part(nodes, logits, -4, self.width, -3)
        scores = nodes.add("Sigmoid", nodes.add("Sub", scores, nodes.constant(_PRIOR, np.float32)))
        return nodes.add("Concat", scores, boxes, axis=-3)

    def decode(self, maps: "Tensor", size: Size, own_size: Size) -> Boxes:
        import torch
        from torchvision.ops import batched_nms

        maps = maps.float().cpu()
        scores = maps[: self.classes].flatten()
        places = (scores > LEAST_SCORE).nonzero()[:, 0]
        places = places[scores[places].argsort(descending=True, stable=True)[:_MOST_CANDIDATES]]
        classes, rows, columns = torch.unravel_index(places, maps[: self.classes].shape)
        found, scores = maps[self.classes :, rows, columns].T, scores[places]
        sides = _USUAL_SIDE * found[:, 2:].clamp(-_MOST_GROWTH, _MOST_GROWTH).exp()
        centres = torch.stack([columns, rows], dim=1) + 0.5 + found[:, :2] * sides
        scale = (self.stride * torch.tensor(own_size) / torch.tensor(size)).flip(0).repeat(2)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1) * scale
        corners = corners.clamp(min=0).minimum(torch.tensor(own_size).flip(0).repeat(2))
        kept = batched_nms(corners, scores, classes, _SAME_OBJECT)[:_MOST_BOXES]
        return Boxes(own_size, corners[kept].numpy(), classes[kept].numpy(), scores[kept].numpy())


def _bell(distances: Array, spread: float) -> Array:
    """Return a Gaussian that is 1 at the nearest cell."""
    squares = np.square(distances / spread)
    return np.exp((squares.min() - squares) / 2)


def _part(nodes: "Nodes", values: str, start: int, end: int, axis: int) -> str:
    return nodes.add("Slice", values, *(nodes.constant([x], np.int64) for x in (start, end, axis)))
