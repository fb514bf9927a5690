"""Judging a regression without target labels, and sizing its intervals."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from shiftune_models.arrays import Array
from shiftune_models.tasks.strata import or_ones
from shiftune_models.validation.measures import target_log_odds

if TYPE_CHECKING:
    from shiftune_models.validation.scoring import Evidence

LEVEL, CALIBRATED_ROWS = 0.9, 1000
_MOST_WEIGHT = 10  # of a source sample, over the mean
_BLIND_SHARE = 0.5  # of a constant answer's errors, which are expected where the source has nothing alike
_MOST_LEVELS, _SMALL_CHANGE, _TIGHT, BROKEN = 24, 0.05, 0.2, 4
_AUCS, _ALLOWANCES = (0.53, 0.75), (1, 1.5)
_FAR, _FARTHEST = 3, 6  # in the source's deviations
_MISMATCH_WEIGHT, _ROUGHNESS_WEIGHT = 0.5, 0.1


@dataclass(frozen=True)
class Reference:
    """What the source's trend predicts, where its edge has shown that the trend goes on."""

    held_out: Array
    target: Array
    errors: Array  # to expect of each of the target's


@dataclass(frozen=True)
class Overlap:
    """How the target lies to the source's held-out samples."""

    weights: Array  # how much likelier each of those is in the target, with a mean of 1
    unseen: float  # the share of the target that none of them stands for
    is_real: bool  # the inputs have truly moved, and the labels with them. Otherwise only their look has
    allowance: float = 1  # for the errors: where the inputs have moved, the rule seldom stays quite the same
    reference: Reference | None = None

    @classmethod
    def of(cls, held_out: Array, target: Array, holds_causes: bool) -> "Overlap":
        ours, theirs = (np.exp(odds.clip(-20, 20)) for odds in target_log_odds(held_out, target))
        weights = (ours / ours.mean()).clip(max=_MOST_WEIGHT)
        is_real = holds_causes and not is_miscalibrated(held_out, target)
        unseen, auc = np.mean(theirs / (theirs + ours.sum())), (theirs > ours[:, None]).mean()
        return cls(
            weights / weights.mean(), float(unseen), is_real, float(np.interp(auc, _AUCS, _ALLOWANCES))
        )


def is_miscalibrated(source: Array, target: Array) -> bool:
    """Whether the target breaks the ties between the source's columns, and is otherwise the same.

    A real change, such as of season, moves tied columns together, and changes more than their scales.
    """
    from scipy.stats import ks_2samp  # slow to import

    source, target = source.astype(np.float64), target.astype(np.float64)
    is_measured = np.array(
        [min(len(set(a)), len(set(b))) > _MOST_LEVELS for a, b in zip(source.T, target.T, strict=True)]
    )
    if not 2 <= is_measured.sum() <= len(source) / 3:
        return False

    def standardised(samples: Array, like: Array) -> Array:
        return (samples - like.mean(axis=0) * is_measured) / np.where(is_measured, like.std(axis=0), 1)

    ours, mended = standardised(source, source), standardised(target, target)
    ties = np.corrcoef(ours[:, is_measured].T)
    changes = ks_2samp(ours, mended, method="asymp").statistic, np.corrcoef(mended[:, is_measured].T) - ties
    if max(np.abs(x).max() for x in changes) > _SMALL_CHANGE + 3 / min(len(source), len(target)) ** 0.5:
        return False
    return strain(source[:, is_measured], target[:, is_measured]) > BROKEN


def strain(source: Array, target: Array) -> float:
    """Return how far a typical target row is from the ties between the source's columns: 1 is usual."""
    mean, deviation = source.mean(axis=0, dtype=np.float64), source.std(axis=0, dtype=np.float64)
    ours, theirs = (((x - mean) / deviation.clip(1e-12))[:, deviation > 0] for x in (source, target))
    variances, directions = np.linalg.eigh(ours.T @ ours / len(ours))
    is_tight = variances < _TIGHT
    if not is_tight.any():
        return 0.0
    strains = np.square(theirs @ directions[:, is_tight]) / (variances[is_tight] + 1e-3)
    return float(np.median(strains.mean(axis=1)))


def interval_factor(
    outputs: Array, labels: Array, overlap: Overlap | None, target: Array | None, weights: Array | None = None
) -> float:
    """Split conformal prediction, weighted for the shift (Tibshirani et al., 2019).

    That gives an endless interval where the source has nothing alike. Here the source's trend stands in
    there, or else a share of a constant answer's errors. `outputs` are of held-out samples, and `target`
    those of the target.
    """
    values, spreads = outputs.astype(np.float64).T
    ratios, count = np.abs(labels - values) / spreads, len(labels)
    weights = or_ones(weights, labels).astype(np.float64)
    weights /= weights.mean()
    if overlap and target is not None:
        own = overlap.weights[:count] * weights
        if overlap.reference:
            unseen = _ratios_beyond(overlap.reference, target)
            others = np.full(len(target), count / len(target))
        else:
            errors = _BLIND_SHARE * np.abs(labels - np.average(labels, weights=weights))
            unseen, others = np.maximum(errors / np.median(target[:, 1]), ratios), weights
        weights = np.concatenate([(1 - overlap.unseen) * own / own.mean(), overlap.unseen * others])
        ratios = overlap.allowance * np.concatenate([ratios, unseen])
    level = min(LEVEL * (1 + weights.sum() ** -2 * np.square(weights).sum()) - 1e-9, 1)
    found = np.quantile(ratios, level, weights=weights, method="inverted_cdf")
    return float(f"{max(found, 1e-3):.4g}")


def _ratios_beyond(reference: Reference, target: Array) -> Array:
    """Return each error over its spread, if the truth lies around the reference. Rows are in hash order."""
    noise = reference.errors * ndtri((np.arange(len(target)) + 0.5) / len(target))
    return np.abs(reference.target + noise - target[:, 0]) / target[:, 1]


def regression_score(evidence: "Evidence") -> float:
    """Minus the logarithm of the error that is expected on the target, in the labels' deviations."""
    task, overlap, labels = evidence.task, evidence.survey.overlap, evidence.source_labels
    assert overlap is not None and evidence.as_shipped is not None
    values = task.predict(evidence.target.probabilities)
    weights = or_ones(evidence.source_weights, labels)
    if overlap.is_real:  # then the source's samples are fair samples of the target, once they are weighted
        errors = task.log_losses(evidence.as_shipped.probabilities, labels)
        risk = np.average(errors, weights=weights * np.sqrt(overlap.weights[: len(labels)]))
        if overlap.reference:
            usual = task.predict(evidence.as_shipped.probabilities)
            return -0.5 * float(np.log(risk + _risk_beyond(overlap.reference, usual, values) + 1e-4))
        risk += overlap.unseen * _BLIND_SHARE**2
    else:
        usual = task.predict(evidence.source.probabilities)
        mismatch = (values.mean() - usual.mean()) ** 2 + (values.std() - usual.std()) ** 2
        roughness = np.square(values[evidence.survey.neighbours] - values[:, None]).mean()
        risk = np.average(task.log_losses(evidence.source.probabilities, labels), weights=weights)
        risk += _MISMATCH_WEIGHT * mismatch
        risk += _ROUGHNESS_WEIGHT * evidence.survey.trust * roughness
    margin = np.ptp(labels) / 2
    risk += np.square(values - values.clip(labels.min() - margin, labels.max() + margin)).mean()
    return -0.5 * float(
        np.log(risk + _strangeness(evidence.source.features, evidence.target.features) + 1e-4)
    )


def _risk_beyond(reference: Reference, held_out: Array, target: Array) -> float:
    """Return the error that the target adds: the reference's own, and the model's distance from it.

    As far as the two differ on the source too, the source's labels have judged them already.
    """
    apart = np.square(target - reference.target).mean()
    usual = np.square(held_out - reference.held_out[: len(held_out)]).mean()
    return float(max(apart - usual, 0) + np.square(reference.errors).mean() - reference.errors.min() ** 2)


def _strangeness(source: Array, target: Array) -> float:
    """The share of the target that the model sees far from all that it learnt from."""
    centre = source.mean(axis=0, dtype=np.float64)
    ours, theirs = (np.sqrt(np.square(x - centre).sum(axis=1)) for x in (source, target))
    usual = np.quantile(ours, LEVEL) + 1e-9
    return float(np.interp(theirs / usual, (_FAR, _FARTHEST), (0, 1)).mean())
