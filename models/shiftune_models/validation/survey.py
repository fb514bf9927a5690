"""What is known of the target before any training. No trial has a hand in it, so none can bend it."""

from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.strata import neighbour_agreement
from shiftune_models.validation.measures import domain_auc
from shiftune_models.validation.regression import Overlap

_NEIGHBOURS = 3
_TRUSTED_FROM_TO, _LEAST_TRUST = (0.5, 0.8), 0.1  # by the agreement of the source's true labels


@dataclass(frozen=True)
class Survey:
    neighbours: Array  # for each row of the scoring sample, the rows most like it
    domain_auc: float  # 0.5 with no shift, and 1 for domains that are plainly apart
    source_shares: Array
    stated_shares: Array | None = None  # the target's, if the user stated them
    trust: float = 1.0  # in the neighbours: whether, on the source, they share a class at all
    voted_shares: Array | None = None  # the target's, by each sample's nearest in the source
    overlap: Overlap | None = None  # for regression
    metric: str | None = None  # that the user named
    by_name: Array | None = None  # the votes of the classes' names, for each row of the scoring sample

    @classmethod
    def of(
        cls,
        source: Array,
        target: Array,
        source_shares: Array,
        stated_shares: Array | None,
        source_strata: Array | None = None,
    ) -> "Survey":
        """From descriptors of both domains, in which near means alike."""
        from sklearn.neighbors import NearestNeighbors  # slow to import

        trust, voted = 1.0, None
        if source_strata is not None:
            nearest = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(source).kneighbors(target)[1]
            voted = np.bincount(source_strata[nearest[:, 0]], minlength=len(source_shares)) / len(target)
            agreement = neighbour_agreement(source_strata, _neighbours(source))
            trust = float(np.interp(agreement, _TRUSTED_FROM_TO, (_LEAST_TRUST, 1)))
        return cls(
            _neighbours(target), domain_auc(source, target), source_shares, stated_shares, trust, voted
        )


def _neighbours(samples: Array) -> Array:
    from sklearn.neighbors import NearestNeighbors  # slow to import

    if len(samples) < 2:
        return np.zeros((1, 1), dtype=int)
    finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(samples) - 1), algorithm="brute")
    return finder.fit(samples).kneighbors(return_distance=False)
