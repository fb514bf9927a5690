"""Classes as numbers that can be averaged: a flag for each."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_LEAST = 0.02  # of an equal share. A kernel's mean may lie below 0, and no class is impossible.
# Means are divided by this power of the classes' shares. The discriminant has made up for a part already.
_EVENING = {"balanced_accuracy": 2 / 3, "macro_f1": 1 / 2}
_TEMPERATURES = np.geomspace(0.25, 4, 33)
_TEMPERATURE_DOUBT = 0.4  # the deviation of its logarithm, before any label


@dataclass(frozen=True)
class ClassFlags:
    width: int

    def numbers(self, labels: Array) -> Array:
        return (labels[:, None] == np.arange(self.width)).astype(np.float64)

    def factors(self, metric: str, guesses: Array, count: int) -> Array:
        shares = (guesses.mean(axis=0) * count + 1) / (count + self.width)
        return (shares * self.width) ** -_EVENING.get(metric, 0)

    def logits(self, means: Array, before: Array) -> Array:
        return np.log(means.clip(_LEAST / self.width))

    def logits_onnx(self, nodes: "Nodes", means: str, before: str) -> str:
        return nodes.add("Log", nodes.add("Max", means, nodes.constant(_LEAST / self.width, np.float32)))

    def temperature(self, outputs: Array, labels: Array, weights: Array) -> float:
        """Return the likeliest one. It may be below 1, as a mean of several answers is often too unsure."""
        logs, flags = np.log(outputs), self.numbers(labels) * (weights / weights.mean())[:, None]
        fits = np.array([(scipy.special.log_softmax(logs / t, axis=1) * flags).sum() for t in _TEMPERATURES])
        return float(
            _TEMPERATURES[np.argmax(fits - np.square(np.log(_TEMPERATURES) / _TEMPERATURE_DOUBT) / 2)]
        )
