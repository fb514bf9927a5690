"""How well a classifier does on the target, in the metric that is served, with a 90% interval."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.classification import prior
from shiftune_models.tasks.classification.metrics import auroc, f1_points
from shiftune_models.tasks.estimates import GUESS_WORTH, Estimates, rounded
from shiftune_models.tasks.evidence import Candidate, TargetSample

_LIKELY_LOSS, _WORST_LOSS = 0.3, 1.0  # Drift of all the data costs these shares of the lead over guessing.
_FEWEST_ALIKE, _UNLIKELY = 10, 0.001  # So many labels of one class are no accident, if they are so unlikely.


class AccuracyEstimates(Estimates):
    def guess(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate:
        return prior.expected(self.metrics, outputs, predictions, finalists, sample)

    def keenness(self, outputs: Array, sample: TargetSample) -> Array:
        """Favour doubtful rows, and as much those of a class that is seldom predicted."""
        doubt, answers = (1 - outputs.max(axis=1).astype(np.float64)).clip(1e-3), outputs.argmax(axis=1)
        rarity = 1 / np.bincount(answers, sample.sizes)[answers]
        return doubt / (sample.sizes @ doubt) + rarity / (sample.sizes @ rarity)

    def sought(self, labels: Array, answers: Array, all_answers: Array, sizes: Array) -> float:
        if len(labels) < _FEWEST_ALIKE or np.ptp(labels):
            return 0.0
        share = float(np.mean(all_answers == labels[0]))
        return 1 - share if share ** len(labels) < _UNLIKELY else 0.0

    def points(self, outputs: Array, predictions: Array, sample: TargetSample) -> Array:
        metric, rows, truth = sample.validation.metric, sample.rows, sample.truth
        if metric == "macro_f1":
            return f1_points(predictions[rows], truth, sample.weights)
        if metric != "auroc":
            return super().points(outputs, predictions, sample)
        areas, effects = auroc(outputs[rows], truth, sample.weights) or (np.array([0.5]), 0)
        classes = np.unique(truth, return_inverse=True)[1]  # Two of them share one area.
        return areas[classes % len(areas)] * self.weights(sample) + effects

    def after_drift(
        self, before: Estimate | None, certainty_before: float, certainty: Array, moved: float
    ) -> Estimate:
        """Return the earlier estimate, lowered for the fall in confidence and for the share that `moved`."""
        if before and not moved:
            return before
        guessing = 0.5 if before and before.metric == "auroc" else 1 / len(self.labels.classes)
        sure = float(certainty.mean())
        base = before or rounded("accuracy", sure, (guessing + sure) / 2, (1 + sure) / 2, 0)
        fall = max(certainty_before - sure, 0) if before else 0
        value, low = (max(x - fall, min(x, guessing)) for x in (base.value, base.low))
        value -= _LIKELY_LOSS * moved * max(value - guessing, 0)
        low -= _WORST_LOSS * moved * max(low - guessing, 0)
        return replace(base, value=round(value, 4), low=round(min(low, value), 4), labels=0)

    def of_constant(self, sample: TargetSample) -> float:
        """Go by the source's shares, until labels show the target's."""
        shares = np.ones(len(self.labels.classes)) if sample.source_shares is None else sample.source_shares
        shares = GUESS_WORTH * shares / shares.sum()
        if sample.labels:
            shares = shares + np.bincount(sample.truth, len(sample.labels) * sample.weights, len(shares))
        top, count = float(shares.max() / shares.sum()), int(np.count_nonzero(shares))
        figures = {"accuracy": top, "auroc": 0.5, "macro_f1": 2 * top / (1 + top) / count}
        return figures.get(sample.validation.metric, 1 / count)
