"""Choosing a multi-label model without labels: it should rank the source well, and look-alikes alike."""

from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.evidence import Candidate, DomainShift
from shiftune_models.tasks.multilabel.estimates import constant_score
from shiftune_models.tasks.multilabel.labels import LabelSets
from shiftune_models.tasks.selector import USELESS, Evidence, Mixing, Selector

_NEIGHBOURS_WEIGHT = 0.5


@dataclass(frozen=True)
class LabelSelector(Selector):
    labels: LabelSets

    def score(self, evidence: Evidence) -> float:
        alike = neighbour_correlation(evidence.target.outputs, evidence.domain_shift.neighbours)
        return evidence.source_accuracy + _NEIGHBOURS_WEIGHT * alike

    def mixing(self, are_features: bool) -> Mixing:
        return Mixing(takes_outranked=True)

    def constant_warning(self, winner: Candidate, shift: DomainShift) -> str | None:
        constant = constant_score(self.metrics.primary_name, np.array(self.labels.frequencies))
        return USELESS if winner.source_accuracy <= constant else None


def neighbour_correlation(outputs: Array, neighbours: Array) -> float:
    """Return the mean over labels of how a sample's probability correlates with its neighbours'."""
    centred = outputs - outputs.mean(axis=0, dtype=np.float64)
    together = (centred * centred[neighbours].mean(axis=1)).mean(axis=0)
    return float(np.mean(together / (centred.var(axis=0) + 1e-9)))
