"""What to expect of masks on the target."""

import numpy as np

from shiftune_models.tasks.evidence import TargetSample
from shiftune_models.tasks.pooled import PooledEstimates
from shiftune_models.tasks.segmentation.mask import IGNORED, Mask


class MaskEstimates(PooledEstimates):
    def of_constant(self, sample: TargetSample) -> float:
        """Return the figure of masks that are all of the commonest class. Without labels, that is a bound."""
        metric = sample.validation.metric
        if not sample.labels:
            return 1 / len(self.labels.classes) if metric == "miou" else 0.0
        counts = sum(np.bincount(mask.array().ravel(), minlength=IGNORED + 1) for mask in sample.truth)
        commonest = np.argmax(np.asarray(counts)[:IGNORED])
        plain = np.array([Mask.of(np.full(mask.size, commonest, np.uint8)) for mask in sample.truth])
        return self.metrics.score(metric, plain, sample.truth, sample.weights)
