"""The head of a task whose labels have a place in a picture."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from shiftune_models.arrays import Array
from shiftune_models.tasks.parts import Head

if TYPE_CHECKING:
    from torch import Tensor

Size = tuple[int, int]  # height and width


class MapHead(Head):
    """Its logits are `width` maps, with a cell for each `stride` pixels of a scene.

    `loss` takes crops of `targets`. `activate` gives maps that an ensemble can average.
    """

    stride: int

    @abstractmethod
    def targets(self, label: Any, size: Size) -> Array:
        """Return the maps to learn, from a label or a prediction, for a scene that was resized to `size`."""

    @abstractmethod
    def decode(self, maps: "Tensor", size: Size, own_size: Size) -> Any:
        """Return one scene's output at the picture's own size, from its activated maps."""
