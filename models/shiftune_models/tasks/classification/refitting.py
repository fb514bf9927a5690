"""Classes as numbers that can be averaged: a flag for each."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_LEAST = 1e-3  # A kernel's mean may lie below 0, and no class is impossible.


@dataclass(frozen=True)
class ClassFlags:
    width: int

    def numbers(self, labels: Array) -> Array:
        return (labels[:, None] == np.arange(self.width)).astype(np.float64)

    def logits(self, means: Array, spreads: Array) -> Array:
        return np.log(means.clip(_LEAST))

    def logits_onnx(self, nodes: "Nodes", means: str, spreads: str) -> str:
        return nodes.add("Log", nodes.add("Max", means, nodes.constant(_LEAST, np.float32)))
