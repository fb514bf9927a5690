"""Model selection for masks."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.dense import DenseSelector


class MaskSelector(DenseSelector):
    compared_by = "dice"
    agreement_name = "mIoU"

    def amounts(self, outputs: Array) -> Array:
        """Return the share of each mask that lies outside its commonest class."""
        counts = (np.bincount(mask.array().ravel()) for mask in outputs)
        return np.array([1 - own.max() / own.sum() for own in counts])
