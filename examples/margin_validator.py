"""A validator of your own. List this file in the spec's `code`, and set `selection.validator: margin`."""

import numpy as np

from shiftune import Validator, register_validator


@register_validator
class Margin(Validator):
    name = "margin"

    def score(self, evidence):
        """How far the first guess leads the second on the target, discounted by errors on the source."""
        second, first = np.sort(evidence.target.probabilities, axis=1)[:, -2:].T
        return evidence.source_accuracy * float((first - second).mean())

    def rank(self, pool):
        """Keep the order of the scores."""
        return pool.trials
