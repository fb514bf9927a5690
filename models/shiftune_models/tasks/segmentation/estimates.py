"""What to expect of masks on the target."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.evidence import TargetSample
from shiftune_models.tasks.pooled import PooledEstimates, richness
from shiftune_models.tasks.segmentation.mask import Mask


class MaskEstimates(PooledEstimates):
    def keenness(self, outputs: Array, sample: TargetSample) -> Array:
        """Favour doubtful pictures, most of all those that show rare classes."""
        width = len(self.labels.classes)
        return richness(np.array([x.areas(width) / np.prod(x.size) * (1 - x.certainty) for x in outputs]))

    def of_constant(self, sample: TargetSample) -> float:
        """Return the figure of masks that are all of the commonest class. Without labels, that is a bound."""
        metric = sample.validation.metric
        if not sample.labels:
            return 1 / len(self.labels.classes) if metric == "miou" else 0.0
        commonest = np.sum([mask.areas(len(self.labels.classes)) for mask in sample.truth], axis=0).argmax()
        plain = np.array([Mask.of(np.full(mask.size, commonest, np.uint8)) for mask in sample.truth])
        return self.metrics.score(metric, plain, sample.truth, sample.weights)
