"""What to expect of a classifier on the target, before any of its labels is known."""

from collections.abc import Sequence

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.classification.matching import believed
from shiftune_models.tasks.estimates import rounded
from shiftune_models.tasks.evidence import Candidate, TargetSample
from shiftune_models.tasks.intervals import wilson
from shiftune_models.tasks.parts import Metrics

_FEWEST_ERRORS, _MOST_ERRORS = 0.25, 2  # as multiples of those expected
_MARGINS = (0.5, 0.7)  # From the second down to the first, the interval's lower end falls to chance.
_MOST_WORTH = 100  # The interval is never narrower than so many labels would make it.


def expected(
    metrics: Metrics, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
) -> Estimate:
    """Return the mean of what the finalists and the witnesses believe of a model, with a 90% interval."""
    metric, classes = sample.validation.metric, outputs.shape[1]
    judged = outputs if metric == "auroc" else np.eye(classes)[predictions]
    beliefs = np.mean([each.outputs() for each in finalists], axis=0)
    value = believed(metrics, metric, judged, beliefs, sample.sizes)
    value = (value + sample.grounds.get("witnessed", value)) / 2
    # On a skewed target, guessing has a lower F1 than recall.
    chance = min({"auroc": 0.5, "macro_f1": 0.5 / classes}.get(metric, 1 / classes), value)
    # With a small margin, or none known, the groups could as well be other classes.
    firmness = np.interp(sample.grounds.get("margin", 0), _MARGINS, (0, 1))
    low = chance + firmness * max(1 - _MOST_ERRORS * (1 - value) - chance, 0)
    high = 1 - _FEWEST_ERRORS * (1 - max(value, sample.grounds.get("at_best", value)))
    narrowest = wilson(value, min(sample.sizes.sum(), _MOST_WORTH))
    return rounded(metric, value, min(low, narrowest[0]), max(high, narrowest[1]), 0)
