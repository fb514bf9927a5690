"""How well each label is ranked and answered. A macro figure is the mean over the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.intervals import as_share, effective_count, wilson
from shiftune_models.tasks.parts import Metrics
from shiftune_models.tasks.strata import or_ones

_SMALLEST = 1e-7  # of a probability, or of its distance from 1


@dataclass(frozen=True)
class Figures:
    """Each label's figure, and each sample's effect on their mean. The squares sum to its variance."""

    by_label: Array  # NaN where the labels say nothing of it
    effects: Array

    @classmethod
    def of(cls, by_label: Array, effects: Array) -> "Figures":
        """Take the samples' effects on each label's figure, a column for each."""
        counted = ~np.isnan(by_label)
        return cls(by_label, effects[:, counted].sum(axis=1) / max(counted.sum(), 1))

    @property
    def mean(self) -> float:
        return 0.0 if np.isnan(self.by_label).all() else float(np.nanmean(self.by_label))


def average_precisions(outputs: Array, labels: Array, weights: Array, discount: float = 0) -> Figures:
    """Return scikit-learn's average precision of each label that occurs.

    That counts each positive in its own precision, which flatters a small sample. A `discount` takes this
    share of that back.
    """
    found, effects = np.full(labels.shape[1], np.nan), np.zeros(labels.shape)
    for label in np.flatnonzero(weights @ labels > 0):
        order = np.argsort(-outputs[:, label], kind="stable")
        falling, truth, own = -outputs[order, label], labels[order, label].astype(float), weights[order]
        first, last = falling.searchsorted(falling, "left"), falling.searchsorted(falling, "right") - 1
        right, given = np.cumsum(own * truth)[last], np.cumsum(own)[last].clip(1e-300)
        precisions, recalls = right / given, own * truth / (own @ truth)
        found[label] = recalls @ precisions
        # A sample counts in the precision of every positive that is ranked no higher.
        gain, loss = (
            np.cumsum(x[::-1])[::-1][first] for x in (recalls / given, recalls * precisions / given)
        )
        effects[order, label] = recalls * (precisions - found[label]) + own * (truth * gain - loss)
        if discount:
            found[label] = recalls @ ((right - discount * own) / (given - discount * own))
    return Figures.of(found, effects)


def f1_scores(predictions: Array, labels: Array, weights: Array) -> Figures:
    """Return the F1 of each label that occurs or is answered."""
    right, either = 2.0 * predictions * labels, predictions.astype(float) + labels
    totals = np.where(weights @ either > 0, weights @ either, np.nan)
    scores = weights @ right / totals
    return Figures.of(scores, weights[:, None] * (right - scores * either) / totals)


class LabelMetrics(Metrics):
    primary_name = "macro_f1"
    names = ("macro_ap", "macro_f1")
    balanced = pooled = names

    def sample_scores(self, predictions: Array, labels: Array) -> Array:
        """Return the share of the labels in either set that are in both."""
        union = np.maximum(predictions, labels).sum(axis=1)
        return np.where(union, (predictions * labels).sum(axis=1) / union.clip(1), 1.0)

    def primary(
        self, predictions: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        return f1_scores(predictions, labels, _as_floats(weights, labels)).mean

    def score(self, metric: str, outputs: Array, labels: Array, weights: Array | None = None) -> float:
        if metric == "macro_ap":
            return average_precisions(outputs, labels, _as_floats(weights, labels)).mean
        return super().score(metric, outputs, labels, weights)

    def losses(self, outputs: Array, labels: Array) -> Array:
        return -np.log(np.where(labels, outputs, 1 - outputs).clip(_SMALLEST), dtype=np.float64).sum(axis=1)

    def report(
        self, outputs: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        counts, weights = or_ones(weights, labels), _as_floats(weights, labels)
        predictions = self.outputs.predict(outputs)
        ranked, answered = (
            average_precisions(outputs, labels, weights),
            f1_scores(predictions, labels, weights),
        )
        figures = {"macro_ap": ranked, "macro_f1": answered}
        worth = effective_count(weights)
        per_class = {}
        for n, name in enumerate(self.labels.classes):
            own = {"ap": ranked.by_label[n], "f1": answered.by_label[n]}
            per_class[name] = {key: None if np.isnan(x) else float(x) for key, x in own.items()}
            per_class[name] |= _of_label(predictions[:, n] > 0, labels[:, n] > 0, counts)
        return {
            **{name: own.mean for name, own in figures.items()},
            "per_class": per_class,
            "intervals": {
                name: as_share(own.mean, np.square(own.effects).sum(), worth) for name, own in figures.items()
            },
        }

    def summary(self, report: Mapping[str, Any], samples: str) -> str:
        return f"Macro AP {report['macro_ap']:.2%}, macro-F1 {report['macro_f1']:.2%}, on {samples}."

    def validation_curves(self, outputs: Array, labels: Array, weights: Array | None) -> dict[str, float]:
        return {"validation_macro_ap": self.score("macro_ap", outputs, labels, weights)}


def _as_floats(weights: Array | None, labels: Array) -> Array:
    return or_ones(weights, labels).astype(np.float64)


def _of_label(answered: Array, applies: Array, weights: Array) -> dict[str, Any]:
    """Return one label's precision and recall, with their intervals, and its support."""
    right = weights[answered & applies].sum()
    wholes = {"precision": weights[answered], "recall": weights[applies]}
    shares = {name: float(right / own.sum()) for name, own in wholes.items() if own.any()}
    return {
        **dict.fromkeys(wholes),
        **shares,
        "support": weights[applies].sum().item(),
        "intervals": {name: wilson(min(x, 1), effective_count(wholes[name])) for name, x in shares.items()},
    }
