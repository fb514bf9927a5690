"""Model selection for boxes."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.dense import DenseSelector


class BoxSelector(DenseSelector):
    compared_by = "ap50"
    agreement_name = "F1"

    def amounts(self, outputs: Array) -> Array:
        """Return a count in which doubtful boxes weigh little. Like AP, it has no threshold."""
        return np.array([np.square(boxes.scores).sum() for boxes in outputs])
