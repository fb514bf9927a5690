"""What to expect of boxes on the target."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.evidence import TargetSample
from shiftune_models.tasks.pooled import PooledEstimates, richness


class BoxEstimates(PooledEstimates):
    def keenness(self, outputs: Array, sample: TargetSample) -> Array:
        """Favour pictures with doubtful boxes, most of all those of rare classes."""
        width = len(self.labels.classes)
        return richness(np.array([np.bincount(x.classes, x.scores * (1 - x.scores), width) for x in outputs]))
