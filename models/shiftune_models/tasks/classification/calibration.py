"""Temperature scaling (Guo et al., 2017): p^(1/T), normalised. It changes no prediction."""

from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune_models.arrays import Array, softmax
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.evidence import TargetSample
from shiftune_models.tasks.parts import Calibration
from shiftune_models.tasks.strata import or_ones

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

SMALLEST = 1e-37  # of a probability, in float32
_GRID = np.geomspace(0.25, 100, 49)


class Temperature(Calibration):
    def apply(self, outputs: Array, factor: float) -> Array:
        if factor == 1:
            return outputs
        logits = np.log(outputs.astype(np.float64).clip(SMALLEST)) / factor
        return softmax(logits).astype(outputs.dtype)

    def apply_onnx(self, nodes: "Nodes", outputs: str, factor: float) -> str:
        if factor == 1:
            return outputs
        logs = nodes.add("Log", nodes.add("Max", outputs, nodes.constant(SMALLEST, np.float32)))
        return nodes.add("Softmax", nodes.add("Div", logs, nodes.constant(factor, np.float32)), axis=1)

    def fit(
        self, outputs: Array, labels: Array, weights: Array | None, true_shares: Array | None = None, **_: Any
    ) -> float:
        """Return the temperature with the least log loss. It is 1 or more, since the target is harder.

        As in Platt's scaling, labels are smoothed by 1 / (n + 2): n right answers do not prove certainty.
        """
        weights = or_ones(weights, labels)
        if true_shares is not None:
            totals = np.bincount(labels, weights, len(true_shares))
            weights = weights * (true_shares / (totals / totals.sum()).clip(1e-12))[labels]
        logits = np.log(outputs.astype(np.float64).clip(SMALLEST))
        logits -= logits.max(axis=1, keepdims=True)
        doubt = 1 / (len(labels) + 2)
        is_known = labels < logits.shape[1]
        truth = (1 - doubt) * logits[np.arange(len(labels)), labels * is_known] + doubt * logits.mean(axis=1)
        tried = [1.0, *_GRID[_GRID > 1]]
        losses = [(np.log(np.exp(logits / t).sum(axis=1)) - truth / t) @ (weights * is_known) for t in tried]
        return round(float(tried[np.argmin(losses)]), 2)

    def refit(self, outputs: Array, sample: TargetSample, estimate: Estimate) -> float:
        """Return the temperature that brings the mean confidence nearest to the estimated accuracy."""
        gaps = [abs(self.apply(outputs, t).max(axis=1).mean() - estimate.value) for t in _GRID]
        return round(float(_GRID[np.argmin(gaps)]), 2)
