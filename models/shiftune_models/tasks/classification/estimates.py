"""How accurate a model is on the target, with a 90% interval, from no labels or from some.

The finalists and the baseline give each prediction a chance c of being right. The true chance is taken to be
sigmoid(a + b logit(c)), with a wide prior on a and b, which labels narrow. Labels only inform that curve, so
it does not matter that suggested ones are no random sample: they were chosen by the predictions alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.classification.outputs import confidence
from shiftune_models.tasks.estimates import Estimates, rounded
from shiftune_models.tasks.evidence import Candidate, TargetSample
from shiftune_models.tasks.intervals import TAIL, wilson

_LEAST, _MOST = 0.02, 0.99  # Each chance of being right is clipped to these, so that its logit is finite.
_OFFSETS, _SLOPES = np.linspace(-6, 6, 121), np.linspace(0, 2.5, 21)  # This is the grid of a and b.
_SLOPE, _SLOPE_DEVIATION = 1.0, 0.4
# The prior on a is wider where a domain classifier's AUC says that the domains are farther apart.
_AUCS, _DEVIATIONS = (0.55, 0.9), (0.45, 0.75)
_BINS = 100
_LIKELY_LOSS, _WORST_LOSS = 0.3, 1.0  # Drift of all the data costs these shares of the lead over guessing.


class AccuracyEstimates(Estimates):
    def on_target(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate:
        return self._accuracy(predictions, finalists, sample)

    def _accuracy(self, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample) -> Estimate:
        chances = np.mean([confidence(predictions, each.outputs()) for each in finalists], axis=0)
        are_right = {row: float(predictions[row] == label) for row, label in sample.labels.items()}
        return estimate_accuracy(chances, are_right, sample.domain_auc, sample.sizes)

    def after_drift(
        self, before: Estimate | None, certainty_before: float, certainty: Array, moved: float
    ) -> Estimate:
        """Return the earlier estimate, lowered for the fall in confidence and for the share that `moved`."""
        if before and not moved:
            return before
        base = before or estimate_accuracy(certainty, {}, None)
        guessing = 0.5 if base.metric == "auroc" else 1 / len(self.labels.classes)
        fall = max(certainty_before - float(certainty.mean()), 0) if before else 0
        value, low = (max(x - fall, min(x, guessing)) for x in (base.value, base.low))
        value -= _LIKELY_LOSS * moved * max(value - guessing, 0)
        low -= _WORST_LOSS * moved * max(low - guessing, 0)
        return replace(base, value=round(value, 4), low=round(min(low, value), 4), labels=0)

    def of_constant(self, metric: str, shares: Sequence[float]) -> float:
        top = max(shares)
        count = sum(share > 0 for share in shares)
        return {"accuracy": top, "auroc": 0.5, "macro_f1": 2 * top / (1 + top) / count}.get(metric, 1 / count)

    def constant_warning(
        self, predictions: Array, estimate: Estimate, finalists: Sequence[Candidate], sample: TargetSample
    ) -> str | None:
        """Return a warning if the commonest label does as well as the winner.

        Suggested samples can be nearly all of one class, so the whole target has to show it too.
        """
        counts = np.bincount(sample.truth)
        commonest = counts.argmax()
        is_better = (predictions[sample.rows] == sample.truth).sum() > counts[commonest]
        if is_better or counts[commonest] == counts.sum() or sample.validation.metric in self.metrics.pooled:
            return None
        if self._accuracy(np.full_like(predictions, commonest), finalists, sample).value < estimate.value:
            return None
        facts = f"Always answering {self.labels.classes[commonest]!r} gets {counts[commonest]}"
        return f"{facts}: the winner does no better than that."


def estimate_accuracy(
    chances: Array, are_right: Mapping[int, float], domain_auc: float | None, sizes: Array | None = None
) -> Estimate:
    """Return the accuracy of predictions with these chances. `are_right` has the labelled ones, by row.

    `sizes` says how many of the target's samples each row stands for. A label settles only one of them.
    """
    log_odds = logit(chances.astype(np.float64).clip(_LEAST, _MOST))
    rows, right = list(are_right), np.array(list(are_right.values()))
    offsets, slopes = (grid.reshape(-1, 1) for grid in np.meshgrid(_OFFSETS, _SLOPES))
    deviation = np.interp(1.0 if domain_auc is None else domain_auc, _AUCS, _DEVIATIONS)
    log_prior = -0.5 * (np.square(offsets / deviation) + np.square((slopes - _SLOPE) / _SLOPE_DEVIATION))
    known = offsets + slopes * log_odds[rows]
    log_weights = log_prior[:, 0] + (log_expit(known) @ right + log_expit(-known) @ (1 - right))
    weights = np.exp(log_weights - log_weights.max())
    likely = weights > 1e-6
    weights, offsets, slopes = weights[likely] / weights[likely].sum(), offsets[likely], slopes[likely]

    # Under each curve, the accuracy on the unlabelled rows is about normal. The posterior mixes those.
    unsettled = np.ones(len(log_odds)) if sizes is None else sizes.astype(np.float64)
    total = unsettled.sum()
    edges = np.linspace(logit(_LEAST), logit(_MOST), _BINS + 1)
    unsettled[rows] -= 1
    counts, squares = (np.histogram(log_odds, edges, weights=x)[0] for x in (unsettled, unsettled**2))
    others = expit(offsets + slopes * (edges[1:] + edges[:-1]) / 2)
    means = (right.sum() + others @ counts) / total
    deviations = np.sqrt((others * (1 - others)) @ squares.clip(0)) / total + 1e-9
    accuracies = np.linspace(0, 1, 1001)
    below = weights @ ndtr((accuracies - means[:, None]) / deviations[:, None])
    value = float(weights @ means)
    low, high = accuracies[np.searchsorted(below, [TAIL, 1 - TAIL]).clip(max=1000)]
    # Even a target that is labelled throughout is only a sample of what the model will meet.
    narrowest = wilson(min(max(value, 0), 1), total)
    return rounded("accuracy", value, min(low, narrowest[0]), max(high, narrowest[1]), len(rows))
