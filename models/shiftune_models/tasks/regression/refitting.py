"""A regression's labels are numbers already."""

from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes


class PlainValues:
    width = 1

    def numbers(self, labels: Array) -> Array:
        return labels[:, None].astype(np.float64)

    def logits(self, means: Array, spreads: Array) -> Array:
        return np.hstack([means, np.log(spreads)])

    def logits_onnx(self, nodes: "Nodes", means: str, spreads: str) -> str:
        return nodes.add("Concat", means, nodes.add("Log", spreads), axis=1)
