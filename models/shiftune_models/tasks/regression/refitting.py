"""A regression's labels are numbers already. Its margins keep their proportions, and get a new width."""

from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.regression.calibration import LEVEL, IntervalWidth

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes


class PlainValues:
    width = 1

    def numbers(self, labels: Array) -> Array:
        return labels[:, None].astype(np.float64)

    def factors(self, metric: str, guesses: Array, count: int) -> Array:
        return np.ones(1)

    def logits(self, means: Array, before: Array) -> Array:
        return np.hstack([means, np.log(before[:, 1:])])

    def logits_onnx(self, nodes: "Nodes", means: str, before: str) -> str:
        return nodes.add("Concat", means, nodes.add("Log", nodes.column(before, 1)), axis=1)

    def temperature(self, outputs: Array, labels: Array, weights: Array) -> float:
        """Return the conformal factor. Too few labels to reach the level can only widen the intervals."""
        found = IntervalWidth().fit(outputs, labels, weights)
        return found if len(labels) >= round(LEVEL / (1 - LEVEL)) else max(found, 1)
