"""The source's validation split."""

import numpy as np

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
