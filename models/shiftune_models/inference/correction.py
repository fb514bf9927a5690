"""What a few target labels add to a model's answers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.forest import ForestHead

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes


@dataclass(frozen=True)
class Correction:
    forest: ForestHead

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls(ForestHead(**arrays))

    def to_arrays(self) -> dict[str, Array]:
        return vars(self.forest)

    def __call__(self, seen: Array, means: Array) -> tuple[Array, Array]:
        found = self.forest.logits(np.hstack([seen, np.ones((len(seen), 1))]))
        found = found if means.shape[1] == 1 else np.exp(found)
        return (means + 3 * found) / 4, np.ones((len(seen), 1))

    def to_onnx(self, nodes: "Nodes", seen: str, means: str) -> tuple[str, str]:
        ones = nodes.add("Pow", nodes.column(means, 0), nodes.constant(0, np.float32))
        found = self.forest.to_onnx(nodes, nodes.add("Concat", seen, ones, axis=1))
        found = found if self.forest.width == 1 else nodes.add("Exp", found)
        return nodes.add("Mean", means, found, found, found), ones
