"""Choosing a multi-label model without labels: it should do well on the source, and see the target alike."""

from dataclasses import dataclass

import numpy as np
import scipy

from shiftune_models.arrays import Array
from shiftune_models.tasks.evidence import Candidate, DomainShift
from shiftune_models.tasks.multilabel.estimates import constant_score
from shiftune_models.tasks.multilabel.labels import LabelSets
from shiftune_models.tasks.selector import USELESS, Evidence, Mixing, Selector

_SPREAD_WEIGHT, _TIES_WEIGHT = 0.2, 0.5
_SHARPNESS = 25
_MOST_COMPARED = 50  # of the commonest labels
_QUANTILES = np.linspace(0.025, 0.975, 20)
_FAR = 5  # deviations
_SMALLEST = 1e-5  # of a probability, or of its distance from 1


@dataclass(frozen=True)
class LabelSelector(Selector):
    labels: LabelSets

    def score(self, evidence: Evidence) -> float:
        """Return the source's score, less how far the log odds on the target differ from those there.

        Agreement with neighbours, which suits classes, here rewards a model that follows the shift itself.
        """
        compared = np.argsort(np.negative(self.labels.frequencies), kind="stable")[:_MOST_COMPARED]
        source, target = (
            scipy.special.logit(found.outputs[:, compared].astype(np.float64).clip(_SMALLEST, 1 - _SMALLEST))
            for found in (evidence.source, evidence.target)
        )
        unlike = _SPREAD_WEIGHT * spread_gap(source, target) + _TIES_WEIGHT * ties_gap(source, target)
        return evidence.source_accuracy - unlike

    def mixing(self, are_features: bool) -> Mixing:
        return Mixing(_SHARPNESS, takes_outranked=True)

    def constant_warning(self, winner: Candidate, shift: DomainShift) -> str | None:
        constant = constant_score(self.metrics.primary_name, np.array(self.labels.frequencies))
        return USELESS if winner.source_accuracy <= constant else None


def spread_gap(source: Array, target: Array) -> float:
    """Return the mean Wasserstein distance between the two domains' columns, in the source's deviations."""
    gaps = np.abs(np.quantile(target, _QUANTILES, axis=0) - np.quantile(source, _QUANTILES, axis=0))
    return float((gaps / (source.std(axis=0) + 1e-9)).clip(max=_FAR).mean())


def ties_gap(source: Array, target: Array) -> float:
    """Return by how much the correlation of two columns differs between the domains, on average."""
    scaled = ((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9) for x in (source, target))
    ours, theirs = (x.T @ x / len(x) for x in scaled)
    return float(np.abs(ours - theirs)[np.triu_indices(len(ours), 1)].mean())
