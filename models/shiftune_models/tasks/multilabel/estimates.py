"""What a few target labels say of a multi-label model. Without them, nothing honest can be said."""

from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.estimates import Estimates, rounded
from shiftune_models.tasks.evidence import TargetSample
from shiftune_models.tasks.intervals import effective_count
from shiftune_models.tasks.multilabel.labels import LabelSets
from shiftune_models.tasks.multilabel.metrics import average_precisions, f1_scores

_DISCOUNT = 0.75  # With this, average precision on a few labels is about as often too high as too low.


@dataclass(frozen=True)
class LabelEstimates(Estimates):
    labels: LabelSets

    def keenness(self, outputs: Array, sample: TargetSample) -> Array:
        """Favour the rows that may have a rare label, since each label counts the same."""
        return (outputs / (sample.sizes @ outputs).clip(1e-9)).sum(axis=1).clip(1e-12)

    def weights(self, sample: TargetSample) -> Array:
        """A macro figure evens out the labels by itself."""
        return sample.weights

    def worth(self, sample: TargetSample) -> float:
        """A label's figure is as exact as a share of its positives (Boyd et al., 2013)."""
        counts = np.array([effective_count(sample.weights * flags) for flags in sample.truth.T])
        counts = counts[counts > 0]
        return float(len(counts) ** 2 / (1 / counts).sum()) if len(counts) else 1.0

    def points(self, outputs: Array, predictions: Array, sample: TargetSample) -> Array:
        if sample.validation.metric == "macro_f1":
            found = f1_scores(predictions[sample.rows], sample.truth, sample.weights)
        else:
            found = average_precisions(outputs[sample.rows], sample.truth, sample.weights, _DISCOUNT)
        # An effect is a slope, which understates what a whole sample changes among a label's few positives.
        positives = self.worth(sample) / max(sample.truth.any(axis=0).sum(), 1)
        return sample.weights * found.mean + found.effects * (1 + 2 / positives)

    def measured(self, points: Array, sample: TargetSample) -> Estimate:
        """Widen the interval for each label that no labelled sample has, of which nothing is known."""
        found, seen = super().measured(points, sample), sample.truth.any(axis=0).mean()
        low, high = seen * found.low, 1 - seen * (1 - found.high)
        return rounded(found.metric, found.value, low, high, found.labels)

    def of_constant(self, sample: TargetSample) -> float:
        """Return the figure of answering yes to everything, by the source's shares until labels are given."""
        shares = sample.weights @ sample.truth if sample.labels else np.array(self.labels.frequencies)
        return constant_score(sample.validation.metric, shares)


def constant_score(metric: str, shares: Array) -> float:
    figures = 2 * shares / (1 + shares) if metric == "macro_f1" else shares
    return float(figures.sum() / max(np.count_nonzero(shares), 1))
