"""Running a network on a large picture in overlapping tiles, whose results fade into one another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from shiftune_models.arrays import Array
from shiftune_models.data.scene_maps import as_batch
from shiftune_models.nets.runtime import laid_out

TILE, OVERLAP = 640, 128
RIM = 32  # So near its edge a tile lacks context, and counts only where no other tile reaches.
FAINTEST = 1e-4


@dataclass(frozen=True)
class _Span:
    """It is one tile's part of an axis."""

    start: int
    starts: Sequence[int]  # of all the tiles
    length: int

    def cells(self, stride: int) -> slice:
        return slice(self.start // stride, (self.start + self.length) // stride)

    def shares(self, stride: int) -> Array:
        """Return how much this tile counts in each of its cells. The tiles' shares add up to 1."""
        centres = np.arange(stride / 2, self.length, stride).astype(np.float32)
        inward = np.minimum(centres, self.length - centres)
        fade = ((inward - RIM) / (OVERLAP - 2 * RIM)).clip(FAINTEST, 1)
        total = np.zeros((self.starts[-1] + self.length) // stride, np.float32)
        for start in self.starts:
            total[start // stride :][: len(fade)] += fade
        return fade / total[self.cells(stride)]


def _spans(side: int) -> Iterator[_Span]:
    """The last tile is moved inward, so that all are equally long."""
    length = min(side, TILE)
    starts = [*range(0, side - length, TILE - OVERLAP), side - length]
    return (_Span(start, starts, length) for start in starts)


def add_tiled(
    run: Callable[[list[Tensor]], Sequence[Tensor]],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    device: torch.device,
) -> None:
    """Add what `run` makes of the inputs to the outputs. All are one scene's maps, with channels last."""
    height, width = inputs[0].shape[:2]
    for down, across in product(_spans(height), _spans(width)):
        tile = [x[down.cells(height // len(x)), across.cells(height // len(x))] for x in inputs]
        found = run([*map(laid_out, as_batch([tile], device))])
        for output, maps in zip(outputs, found, strict=True):
            stride = height // len(output)
            shares = torch.from_numpy(np.outer(down.shares(stride), across.shares(stride))[..., None])
            part = torch.from_numpy(output[down.cells(stride), across.cells(stride)])
            part.add_(maps[0].permute(1, 2, 0).float().cpu() * shares)
