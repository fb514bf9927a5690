"""The source's validation split."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from shiftune_models.data.pixels import Array


def validation_mask(labels: Array, groups: Array, fraction: float) -> Array:
    """True for about `fraction` of each class. Identical samples stay on one side.

    Rows are in hash order, which is random already, so the split needs no seed and every trial shares it.
    A class keeps at least one sample to train on, and gives at least one if it has two.
    """
    held_out = []
    for label in np.unique(labels):
        members = np.unique(groups[labels == label])
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        held_out.append(members[:count])
    return np.isin(groups, np.concatenate(held_out))


def evenly_by_class(labels: Array) -> Array:
    """An order of the rows that takes one of each class in turn, so that any start of it has rare classes."""
    by_class = np.argsort(labels, kind="stable")
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turns, kind="stable")]


def grouped_mask(labels: Array, groups: Sequence[str] | None, times: Array | None, fraction: float) -> Array:
    """True for whole groups or moments, up to `fraction` of the rows: the latest, where there are times.

    Each class keeps some rows to train on. Without times, further groups are taken for classes that lack any.
    """
    names, units = np.unique(np.asarray(times if groups is None else groups), return_inverse=True)
    if times is None:
        order = np.argsort([hashlib.sha256(name.encode()).hexdigest() for name in names])
    else:
        latest = np.full(len(names), -np.inf)
        np.maximum.at(latest, units, times)
        order = np.argsort(-latest, kind="stable")
    counts = csr_array((np.ones(len(labels), int), (units, labels)))
    totals = np.bincount(labels)
    held, taken = np.zeros_like(totals), []
    for unit in order:
        own = slice(counts.indptr[unit], counts.indptr[unit + 1])
        classes, rows = counts.indices[own], counts.data[own]
        has_enough = held.sum() >= fraction * len(labels)
        if has_enough and (times is not None or held.all()):
            break
        if (held[classes] + rows < totals[classes]).all() and not (has_enough and held[classes].all()):
            held[classes] += rows
            taken.append(unit)
    return np.isin(units, taken)
