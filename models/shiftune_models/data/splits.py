"""The source's validation split."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from shiftune_models.arrays import Array


def validation_mask(strata: Array, groups: Array, fraction: float) -> Array:
    """True for about `fraction` of each stratum. Identical samples stay on one side.

    Rows are in hash order, which is random already, so the split needs no seed and every trial shares it.
    A stratum keeps at least one sample to train on, and gives at least one if it has two.
    """
    held_out = []
    for stratum in np.unique(strata):
        members = np.unique(groups[strata == stratum])
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        held_out.append(members[:count])
    return np.isin(groups, np.concatenate(held_out))


def grouped_mask(strata: Array, groups: Sequence[str] | None, times: Array | None, fraction: float) -> Array:
    """True for whole groups or moments, up to `fraction` of the rows: the latest, where there are times.

    Each stratum keeps some rows to train on. Without times, more groups are taken for those that lack any.
    """
    names, units = np.unique(np.asarray(times if groups is None else groups), return_inverse=True)
    if times is None:
        order = np.argsort([hashlib.sha256(name.encode()).hexdigest() for name in names])
    else:
        latest = np.full(len(names), -np.inf)
        np.maximum.at(latest, units, times)
        order = np.argsort(-latest, kind="stable")
    counts = csr_array((np.ones(len(strata), int), (units, strata)))
    totals = np.bincount(strata)
    held, taken = np.zeros_like(totals), []
    for unit in order:
        own = slice(counts.indptr[unit], counts.indptr[unit + 1])
        present, rows = counts.indices[own], counts.data[own]
        has_enough = held.sum() >= fraction * len(strata)
        if has_enough and (times is not None or held.all()):
            break
        if (held[present] + rows < totals[present]).all() and not (has_enough and held[present].all()):
            held[present] += rows
            taken.append(unit)
    return np.isin(units, taken)
