"""What to expect of a classifier on the target, before any of its labels is known."""

from collections.abc import Sequence

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.classification.outputs import confidence
from shiftune_models.tasks.estimates import rounded
from shiftune_models.tasks.evidence import Candidate, TargetSample


def expected(
    metric: str, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
) -> Estimate:
    """Return the metric of a model with these outputs and predictions, with a 90% interval."""
    chances = np.mean([confidence(predictions, each.outputs()) for each in finalists], axis=0)
    value = float(np.average(chances, weights=sample.sizes))
    chance = 0.5 if metric == "auroc" else 1 / outputs.shape[1]
    return rounded(metric, value, min(chance, value), (1 + value) / 2, 0)
