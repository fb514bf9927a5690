"""What is known of the target before any training. No trial has a hand in it, so none can bend it."""

from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestNeighbors

from shiftune_models.arrays import Array
from shiftune_models.validation.measures import domain_auc

_NEIGHBOURS = 3


@dataclass(frozen=True)
class Survey:
    neighbours: Array  # for each row of the scoring sample, the rows most like it
    domain_auc: float  # 0.5 with no shift, and 1 for domains that are plainly apart
    source_shares: Array
    stated_shares: Array | None = None  # the target's, if the user stated them

    @classmethod
    def of(cls, source: Array, target: Array, source_shares: Array, stated_shares: Array | None) -> "Survey":
        """From descriptors of both domains, in which near means alike."""
        neighbours = np.zeros((1, 1), dtype=int)
        if len(target) > 1:
            finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(target) - 1), algorithm="brute")
            neighbours = finder.fit(target).kneighbors(return_distance=False)
        return cls(neighbours, domain_auc(source, target), source_shares, stated_shares)
