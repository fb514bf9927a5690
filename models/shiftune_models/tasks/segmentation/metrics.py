"""How well masks match their labels. Both figures pool the pixels of all pictures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.intervals import bootstrap
from shiftune_models.tasks.parts import Metrics
from shiftune_models.tasks.segmentation.mask import IGNORED, Mask
from shiftune_models.tasks.strata import or_ones


def class_ious(sums: Array) -> Array:
    """Return NaN for a class that is neither drawn nor predicted. `sums` are of `MaskMetrics.counts`."""
    overlap, predicted, true = np.moveaxis(sums, -2, 0)
    return _ratio(overlap, predicted + true - overlap)


def class_dice(sums: Array) -> Array:
    overlap, predicted, true = np.moveaxis(sums, -2, 0)
    return _ratio(2 * overlap, predicted + true)


def miou(sums: Array) -> Array:
    return _mean(class_ious(sums))


def dice(sums: Array) -> Array:
    """Return the foreground's Dice if there are two classes, and otherwise the mean of all."""
    scores = class_dice(sums)
    return _mean(scores[..., 1:] if scores.shape[-1] == 2 else scores)


def _ratio(part: Array, whole: Array) -> Array:
    return part / np.where(whole > 0, whole, np.nan)


def _mean(scores: Array) -> Array:
    """Return the mean over the classes that occur. With none, nothing was missed."""
    count = np.isfinite(scores).sum(axis=-1)
    return np.where(count > 0, np.nansum(scores, axis=-1) / np.maximum(count, 1), 1.0)


FIGURES = {"miou": miou, "dice": dice}


class MaskMetrics(Metrics):
    primary_name = "miou"
    names = pooled = tuple(FIGURES)

    def counts(self, predictions: Array, labels: Array) -> Array:
        """Return the pixels that are right, predicted and drawn, as (picture, those three, class)."""
        width = len(self.labels.classes)
        every = [_counts(ours, theirs, width) for ours, theirs in zip(predictions, labels, strict=True)]
        return np.array(every).reshape(-1, 3, width)

    def sample_scores(self, predictions: Array, labels: Array) -> Array:
        return miou(self.counts(predictions, labels))

    def reweighted(self, metric: str, outputs: Array, labels: Array) -> Callable[[Array], float]:
        counts = self.counts(outputs, labels)
        return lambda weights: float(FIGURES[metric](np.tensordot(weights, counts, 1)))

    def primary(
        self, predictions: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        return self.score(self.primary_name, predictions, labels, weights)

    def score(self, metric: str, outputs: Array, labels: Array, weights: Array | None = None) -> float:
        return self.reweighted(metric, outputs, labels)(or_ones(weights, labels))

    def report(
        self, outputs: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        counts, weights = self.counts(outputs, labels), or_ones(weights, labels)
        sums = np.tensordot(weights, counts, 1)

        def interval(figure: Callable[[Array], Array]) -> list[float]:
            terms = counts.reshape(len(counts), -1)
            return bootstrap(terms, lambda means: figure(means.T.reshape(-1, *sums.shape)), weights)

        of_classes = zip(self.labels.classes, class_ious(sums), class_dice(sums), sums[2], strict=True)
        return {
            **{name: float(figure(sums)) for name, figure in FIGURES.items()},
            "per_class": {name: _of_class(*own) for name, *own in of_classes},
            "intervals": {name: interval(figure) for name, figure in FIGURES.items()},
        }

    def summary(self, report: Mapping[str, Any], samples: str) -> str:
        return f"Mean IoU {report['miou']:.2%}, Dice {report['dice']:.2%}, on {samples}."


def _counts(prediction: Mask, label: Mask, width: int) -> Array:
    theirs = label.array()
    ours = prediction.array() if prediction.size == label.size else prediction.resized(label.size)
    is_judged = theirs != IGNORED
    pairs = theirs[is_judged].astype(np.uint16) * 256 + ours[is_judged]
    confusion = np.bincount(pairs, minlength=256 * width).reshape(-1, 256)
    return np.stack([confusion.diagonal()[:width], confusion.sum(0)[:width], confusion.sum(1)[:width]])


def _of_class(iou: float, dice: float, pixels: float) -> dict[str, Any]:
    figures = {name: None if np.isnan(x) else float(x) for name, x in (("iou", iou), ("dice", dice))}
    return figures | {"support": round(pixels), "intervals": {}}
