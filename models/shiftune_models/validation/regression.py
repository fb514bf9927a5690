"""Judging a regression without target labels, and sizing its intervals."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.validation.measures import target_log_odds

if TYPE_CHECKING:
    from shiftune_models.validation.scoring import Evidence

LEVEL, CALIBRATED_ROWS = 0.9, 1000
_MOST_WEIGHT = 10  # of a source sample, over the mean
_BLIND_SHARE = 0.5  # of a constant answer's errors, which are expected where the source has nothing alike
_TIGHT, _BROKEN, _MENDED = 0.2, 4, 2
_FAR, _FARTHEST = 3, 6  # in the source's deviations
_MISMATCH_WEIGHT, _ROUGHNESS_WEIGHT = 0.5, 0.1


@dataclass(frozen=True)
class Overlap:
    """How the target lies to the source's held-out samples."""

    weights: Array  # how much likelier each of those is in the target, with a mean of 1
    unseen: float  # the share of the target that none of them stands for
    is_real: bool  # the inputs have truly moved, and the labels with them. Otherwise only their look has

    @classmethod
    def of(cls, held_out: Array, target: Array, holds_causes: bool) -> "Overlap":
        ours, theirs = (np.exp(odds.clip(-20, 20)) for odds in target_log_odds(held_out, target))
        weights = (ours / ours.mean()).clip(max=_MOST_WEIGHT)
        is_real = holds_causes and not is_miscalibrated(held_out, target)
        return cls(weights / weights.mean(), float(np.mean(theirs / (theirs + ours.sum()))), is_real)


def is_miscalibrated(source: Array, target: Array) -> bool:
    """Whether the target breaks the ties between the source's columns, and standardising it mends them.

    A real change, such as of season, moves tied columns together. An offset in a sensor does not.
    """
    varies = (np.ptp(source, axis=0) > 0) & (np.ptp(target, axis=0) > 0)
    varies &= ((source > source.min(axis=0)) & (source < source.max(axis=0))).any(axis=0)  # no flags
    if not 2 <= varies.sum() <= len(source) / 3:
        return False
    source, target = source[:, varies].astype(np.float64), target[:, varies].astype(np.float64)
    variances, directions = np.linalg.eigh(np.corrcoef(source.T))
    if not (is_tight := variances < _TIGHT).any():
        return False

    def strain(like: Array) -> float:
        found = (target - like.mean(axis=0)) / like.std(axis=0) @ directions[:, is_tight]
        return float(np.median((np.square(found) / (variances[is_tight] + 1e-3)).mean(axis=1)))

    return strain(source) > _BROKEN and strain(target) < _MENDED


def interval_factor(outputs: Array, labels: Array, overlap: Overlap | None) -> float:
    """Split conformal prediction, weighted for the shift (Tibshirani et al., 2019).

    That gives an endless interval where the source has nothing alike. Here a share of a constant answer's
    errors stands in there.
    """
    values, spreads = outputs.astype(np.float64).T
    ratios, count = np.abs(labels - values) / spreads, len(labels)
    weights = np.ones(count)
    if overlap:
        own = overlap.weights[:count] / overlap.weights[:count].mean()
        blind = np.maximum(_BLIND_SHARE * np.abs(labels - labels.mean()) / spreads.mean(), ratios)
        weights = np.concatenate([(1 - overlap.unseen) * own, np.full(count, overlap.unseen)])
        ratios = np.concatenate([ratios, blind])
    level = min(LEVEL * (1 + weights.sum() ** -2 * np.square(weights).sum()), 1)
    found = np.quantile(ratios, level, weights=weights, method="inverted_cdf")
    return float(f"{max(found, 1e-3):.4g}")


def regression_score(evidence: "Evidence") -> float:
    """Minus the logarithm of the error that is expected on the target, in the labels' deviations."""
    task, overlap, labels = evidence.task, evidence.survey.overlap, evidence.source_labels
    assert overlap is not None and evidence.as_shipped is not None
    values = task.predict(evidence.target.probabilities)
    if overlap.is_real:  # then the source's samples are fair samples of the target, once they are weighted
        errors = task.log_losses(evidence.as_shipped.probabilities, labels)
        risk = np.average(errors, weights=np.sqrt(overlap.weights[: len(labels)]))
    else:
        usual = task.predict(evidence.source.probabilities)
        mismatch = (values.mean() - usual.mean()) ** 2 + (values.std() - usual.std()) ** 2
        roughness = np.square(values[evidence.survey.neighbours] - values[:, None]).mean()
        risk = task.log_losses(evidence.source.probabilities, labels).mean() + _MISMATCH_WEIGHT * mismatch
        risk += _ROUGHNESS_WEIGHT * evidence.survey.trust * roughness
    margin = np.ptp(labels) / 2
    risk += np.square(values - values.clip(labels.min() - margin, labels.max() + margin)).mean()
    return -0.5 * float(
        np.log(risk + _strangeness(evidence.source.features, evidence.target.features) + 1e-4)
    )


def _strangeness(source: Array, target: Array) -> float:
    """The share of the target that the model sees far from all that it learnt from."""
    centre = source.mean(axis=0, dtype=np.float64)
    ours, theirs = (np.sqrt(np.square(x - centre).sum(axis=1)) for x in (source, target))
    usual = np.quantile(ours, LEVEL) + 1e-9
    return float(np.interp(theirs / usual, (_FAR, _FARTHEST), (0, 1)).mean())
