"""Flags are numbers already, and their means are the labels' probabilities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_SOFTNESS = 0.01  # A kernel's mean may lie outside 0 to 1. Clipping it would lose the order of such samples.


@dataclass(frozen=True)
class LabelFlags:
    width: int

    def numbers(self, labels: Array) -> Array:
        return labels.astype(np.float64)

    def factors(self, metric: str, guesses: Array, count: int) -> Array:
        return np.ones(self.width)

    def logits(self, means: Array, before: Array) -> Array:
        """Return the log odds, where x + sqrt(x^2 + s^2) stands in for each side's 2x."""
        return np.arcsinh(means / _SOFTNESS) - np.arcsinh((1 - means) / _SOFTNESS)

    def logits_onnx(self, nodes: "Nodes", means: str, before: str) -> str:
        sides = means, nodes.add("Sub", nodes.constant(1, np.float32), means)
        softness = nodes.constant(_SOFTNESS, np.float32)
        return nodes.add("Sub", *(nodes.add("Asinh", nodes.add("Div", side, softness)) for side in sides))

    def temperature(self, outputs: Array, labels: Array, weights: Array) -> float:
        return 1.0
