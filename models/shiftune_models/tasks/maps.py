"""The head of a task whose labels have a place in a picture."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.parts import Head

if TYPE_CHECKING:
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

Size = tuple[int, int]  # height and width


class MapHead(Head):
    """Its logits are `width` maps, with a cell for each `stride` pixels of a scene.

    `loss` takes crops of `targets`. `activate` gives maps that an ensemble can average.
    """

    stride: int
    padding = 0  # Targets of this value count in no loss.
    zoom = 0.0  # the logarithm of the most by which a crop is enlarged or shrunk

    @abstractmethod
    def targets(self, label: Any, size: Size) -> Array:
        """Return the maps to learn, from a label or a prediction, for a scene that was resized to `size`."""

    def landmarks(self, targets: Array) -> Array:
        """Return the class, row and column of some cells, around which crops show rare classes more often."""
        return np.empty((0, 3), int)

    def zoomed(self, targets: "Tensor", cells: int) -> "Tensor":
        """Return square crops of the targets, resized to so many cells across."""
        import torch

        middles = (torch.arange(cells, device=targets.device) + 0.5) * targets.shape[-1] / cells
        return targets[:, :, middles.long()][..., middles.long()]

    def guess(self, maps: "Tensor", size: Size) -> Any:
        """Return the label that a student learns from a teacher's maps, at the scene's working size."""
        return self.decode(maps, size, size)

    @abstractmethod
    def decode(self, maps: "Tensor", size: Size, own_size: Size) -> Any:
        """Return one scene's output at the picture's own size, from its activated maps."""

    @abstractmethod
    def decode_onnx(self, nodes: "Nodes", maps: str, size: str, own_size: str) -> dict[str, str]:
        """Add the same as nodes, for maps with a batch of one, and return the results by their names."""


def map_head(task: Task) -> MapHead:
    assert isinstance(task.head, MapHead)
    return task.head
