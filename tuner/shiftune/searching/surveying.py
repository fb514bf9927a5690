"""Surveying a search's target, once, for all of its trials."""

from dataclasses import replace

from shiftune.searching.capacity import Slots
from shiftune.searching.features import features_of
from shiftune.searching.messages import Workload
from shiftune.searching.plan import Plan
from shiftune_models.data.pixels import Array
from shiftune_models.data.store import ArrayStore
from shiftune_models.scoring import labelled_validation, sample_size
from shiftune_models.survey import Survey, descriptors
from shiftune_models.validators import PROBE_ROWS


def with_survey(workload: Workload, plan: Plan, store: ArrayStore, slots: Slots) -> Workload:
    """A frozen backbone's workload holds its features already."""
    domains, weights, model = (
        workload.materials.domains,
        workload.materials.backbone_weights,
        plan.template.model,
    )
    if labelled_validation(domains):
        return workload
    assert domains.source is not None and domains.target is not None

    def first(digest: str, count: int) -> Array:
        if weights and model.pretrained and not model.frozen:
            return features_of(digest, count, plan.template, workload, store, slots)
        return store.open(digest)[:count]

    source, target = (
        first(domains.source.digest, PROBE_ROWS),
        first(domains.target.digest, sample_size(plan.template)),
    )
    described = descriptors(source, target, are_features=model.pretrained)
    return replace(workload, survey=Survey.of(*described, domains.source.class_shares, plan.class_shares))
