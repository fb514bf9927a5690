"""Measuring how the target differs from the source, from descriptors in which near means alike."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.evidence import DomainShift, Overlap, Projection
from shiftune_models.tasks.strata import neighbour_agreement
from shiftune_models.validation.measures import domain_auc, target_log_odds

CALIBRATED_ROWS = 1000
BROKEN = 4  # the strain at which the ties between columns count as broken
_NEIGHBOURS = 3
_TRUSTED_FROM_TO, _LEAST_TRUST = (0.5, 0.8), 0.1  # by the agreement of the source's true labels
_DIRECTIONS = 48  # of a projection
_SPREAD_FLOOR, _FAR = 0.05, 2  # in deviations of both domains
_MOST_WEIGHT = 10  # of a source sample, over the mean
_AUCS, _ALLOWANCES = (0.53, 0.75), (1, 1.5)
_MOST_LEVELS = 24  # of a column that is a setting, and no measurement
_SMALL_CHANGE = 0.05
_TIGHT = 0.2  # the variance of a direction along which standardised columns are tied


def measure_shift(
    source: Array,
    target: Array,
    source_shares: Array,
    stated_shares: Array | None,
    source_strata: Array | None = None,
) -> DomainShift:
    from sklearn.neighbors import NearestNeighbors  # slow to import

    trust, voted = 1.0, None
    if source_strata is not None:
        nearest = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(source).kneighbors(target)[1]
        voted = np.bincount(source_strata[nearest[:, 0]], minlength=len(source_shares)) / len(target)
        agreement = neighbour_agreement(source_strata, _neighbours(source))
        trust = float(np.interp(agreement, _TRUSTED_FROM_TO, (_LEAST_TRUST, 1)))
    return DomainShift(
        _neighbours(target), domain_auc(source, target), source_shares, stated_shares, trust, voted
    )


def project(source: Array, strata: Array, target: Array) -> Projection:
    """Return both domains on one scale, with outliers drawn in, and small enough to fit models to at once."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    scale = np.sqrt((source.var(axis=0, dtype=np.float64) + target.var(axis=0, dtype=np.float64)) / 2)
    centre = source.mean(axis=0, dtype=np.float64)
    ours, theirs = (
        ((x - centre) / np.where(scale > 0, scale, np.inf)).astype("f4") for x in (source, target)
    )
    ratio = (ours.std(axis=0) + _SPREAD_FLOOR) / (theirs.std(axis=0) + _SPREAD_FLOOR)
    moved = (theirs - theirs.mean(axis=0)) * ratio
    ours, theirs, moved = (_FAR * np.arcsinh(x / _FAR) for x in (ours, theirs, moved))
    if ours.shape[1] > _DIRECTIONS:
        basis = randomized_svd(np.vstack([ours, moved]), _DIRECTIONS, n_iter=2, random_state=0)[2].T
        ours, theirs, moved = ours @ basis, theirs @ basis, moved @ basis
    return Projection(ours, strata, theirs, moved)


def _neighbours(samples: Array) -> Array:
    from sklearn.neighbors import NearestNeighbors  # slow to import

    if len(samples) < 2:
        return np.zeros((1, 1), dtype=int)
    finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(samples) - 1), algorithm="brute")
    return finder.fit(samples).kneighbors(return_distance=False)


def measure_overlap(held_out: Array, target: Array) -> Overlap:
    ours, theirs = (np.exp(odds.clip(-20, 20)) for odds in target_log_odds(held_out, target))
    weights = (ours / ours.mean()).clip(max=_MOST_WEIGHT)
    unseen = float(np.mean(theirs / (theirs + ours.sum())))
    auc = (theirs > ours[:, None]).mean()
    return Overlap(weights / weights.mean(), unseen, float(np.interp(auc, _AUCS, _ALLOWANCES)))


def is_miscalibrated(source: Array, target: Array) -> bool:
    """Return whether the target breaks the ties between the source's columns, and is otherwise the same.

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
