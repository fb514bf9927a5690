"""What the classes' names say of a sample, through a vision-language backbone. It owes nothing to the source.

The source only shows which names mean something, and how far to believe them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from shiftune_models.arrays import Array, unit_rows

_LEAST_F1, _LEAST_KAPPA = 0.4, 0.5
_SCALES = np.geomspace(0.1, 8, 20)  # of logits with a deviation of 1


@dataclass(frozen=True)
class NamePrior:
    directions: Array  # a column for each class, scaled to give logits from features of unit length
    is_named: Array  # for each class: its name finds its samples

    @classmethod
    def fit(cls, names: Array, features: Array, labels: Array) -> "NamePrior | None":
        """Fit it on source samples. Return None if the names mean nothing, or are not of these features."""
        columns = names.any(axis=0)
        if not columns.any():
            return None
        classes = len(names)
        logits = unit_rows(features * columns) @ names.T
        guesses = logits.argmax(axis=1)
        given, found, right = (
            np.bincount(x, minlength=classes) for x in (labels, guesses, labels[guesses == labels])
        )
        recall = (right[given > 0] / given[given > 0]).mean()
        is_named = 2 * right >= _LEAST_F1 * (given + found)
        is_named |= given == 0
        if (recall - 1 / classes) / (1 - 1 / classes) < _LEAST_KAPPA or (is_named & (given > 0)).sum() < 2:
            return None
        rows = is_named[labels]
        own, truth = logits[rows][:, is_named], np.cumsum(is_named)[labels[rows]] - 1
        scale = max(
            _SCALES / own.std(axis=1).mean(),
            key=lambda x: log_softmax(x * own, axis=1)[np.arange(len(own)), truth].mean(),
        )
        return cls(scale * names.T, is_named)

    def logits(self, features: Array) -> Array:
        return unit_rows(features * self.directions.any(axis=1)) @ self.directions

    def weighed(self, logits: Array, features: Array, alone: bool = False) -> Array:
        """Return a model's probabilities times the names', or the names' `alone`, as logarithms.

        A class with no useful name keeps what the model gave it.
        """
        found = log_softmax(logits, axis=1)
        named = found[:, self.is_named]
        product = log_softmax(named * (not alone) + self.logits(features)[:, self.is_named], axis=1)
        found[:, self.is_named] = product + logsumexp(named, axis=1, keepdims=True)
        return found

    def votes(self, features: Array, neighbours: Array) -> Array:
        """Return how far each name suits each sample and its neighbours.

        Names cannot judge a class that has no useful one, so it gets as much as the best of them.
        """
        own = softmax(self.logits(features)[:, self.is_named], axis=1)
        own = (own + own[neighbours].mean(axis=1)) / 2
        found = own.max(axis=1, keepdims=True).repeat(len(self.is_named), axis=1)
        found[:, self.is_named] = own
        return found
