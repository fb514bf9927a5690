"""Model selection for boxes."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.dense import DenseSelector


class BoxSelector(DenseSelector):
    def amounts(self, outputs: Array) -> Array:
        """Return a count in which doubtful boxes weigh little. No threshold is used, as in average precision."""
        return np.array([np.square(boxes.scores).sum() for boxes in outputs])
