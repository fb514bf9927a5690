"""The factor that widens a regression's intervals until they hold nine in ten labels."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.evidence import Overlap, TargetSample
from shiftune_models.tasks.parts import Calibration
from shiftune_models.tasks.strata import or_ones

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

LEVEL = 0.9
BLIND_SHARE = 0.5  # of a constant answer's errors, which are expected where the source has nothing alike
_FEWEST_TO_NARROW = 9  # labels


class IntervalWidth(Calibration):
    def apply(self, outputs: Array, factor: float) -> Array:
        return outputs * np.array([1, factor], outputs.dtype)

    def apply_onnx(self, nodes: "Nodes", outputs: str, factor: float) -> str:
        return nodes.add("Mul", outputs, nodes.constant([1, factor], np.float32))

    def fit(
        self,
        outputs: Array,
        labels: Array,
        weights: Array | None,
        target: Array | None = None,
        overlap: Overlap | None = None,
        **_: Any,
    ) -> float:
        """Return the factor of split conformal prediction, weighted for the shift (Tibshirani et al., 2019).

        That gives an endless interval where the source has nothing alike. Here the source's trend stands in
        there, or else a share of a constant answer's errors.
        """
        ratios = _ratios(outputs, labels)
        weights = or_ones(weights, labels).astype(np.float64)
        weights /= weights.mean()
        if overlap and target is not None:
            own = overlap.weights[: len(labels)] * weights
            reference = overlap.reference
            if reference and reference.errors is not None:
                unseen = _ratios_beyond(reference.target, reference.errors, target)
                others = np.full(len(target), len(labels) / len(target))
            else:
                errors = BLIND_SHARE * np.abs(labels - np.average(labels, weights=weights))
                unseen = np.maximum(errors / np.median(target[:, 1]), ratios)
                others = weights
            weights = np.concatenate([(1 - overlap.unseen) * own / own.mean(), overlap.unseen * others])
            ratios = overlap.allowance * np.concatenate([ratios, unseen])
        level = min(LEVEL * (1 + weights.sum() ** -2 * np.square(weights).sum()) - 1e-9, 1)
        found = np.quantile(ratios, level, weights=weights, method="inverted_cdf")
        return float(f"{max(found, 1e-3):.4g}")

    def refit(self, outputs: Array, sample: TargetSample, estimate: Estimate) -> float:
        """Return the conformal quantile on the labels. A few labels can only widen the intervals."""
        ratios = np.sort(_ratios(outputs[sample.rows], sample.truth))
        found = ratios[min(math.ceil(LEVEL * (len(ratios) + 1)), len(ratios)) - 1]
        return float(f"{max(found, 1e-3 if len(ratios) >= _FEWEST_TO_NARROW else 1):.4g}")


def _ratios(outputs: Array, labels: Array) -> Array:
    """Return each error over its margin."""
    values, margins = outputs.astype(np.float64).T
    return np.abs(labels - values) / margins


def _ratios_beyond(trend: Array, errors: Array, target: Array) -> Array:
    """Return each error over its margin, if the truth lies around the trend. Rows are in hash order."""
    noise = errors * scipy.special.ndtri((np.arange(len(target)) + 0.5) / len(target))
    return _ratios(target, trend + noise)
