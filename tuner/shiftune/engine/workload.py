"""What is computed once for all trials: a pretrained backbone's features, and how the domains differ."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shiftune.engine.plan import EncodeWith, Plan, StartLearner
from shiftune.selection.validators import Validator
from shiftune.specs.spec import StoppingSpec
from shiftune_models.arrays import Array
from shiftune_models.data.domains import Unlabelled, copies_of, distinct_rows
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs import find_descriptors, kind_of
from shiftune_models.tasks.evidence import DomainShift
from shiftune_models.training.features import FeatureCache, vectors_of
from shiftune_models.training.preparation import PreparedData, name_prior, with_guessed_labels
from shiftune_models.training.simple.reference import with_reference
from shiftune_models.training.styling import STYLE, with_styles
from shiftune_models.validation.measures import PROBE_ROWS
from shiftune_models.validation.scoring import scored_rows
from shiftune_models.validation.shift import CALIBRATED_ROWS, measure_overlap, measure_shift, project


@dataclass(frozen=True)
class Workload:
    """Every trial of a search shares this. If the model has an encoder, features stand in for samples."""

    prepared: PreparedData
    audit_inputs: Unlabelled | None  # without their labels
    stopping: StoppingSpec
    validator: Validator
    metric: str  # for the target labels given for choosing
    domain_shift: DomainShift | None  # None if there are such labels
    start_learner: StartLearner


def prepare_workload(
    plan: Plan, store: ArrayStore, encode: EncodeWith, audit: Unlabelled | None = None
) -> Workload:
    model = plan.template.model
    prepared = with_styles(plan.prepared, plan.template, store, plan.space.options(STYLE))
    if model.has_encoder:
        cache = FeatureCache(prepared, store, partial(encode, prepared))
        prepared = cache.converted(model)
        audit = audit and Unlabelled(cache.features(model, audit.digest))
    prepared = with_guessed_labels(prepared, plan.template, store)
    shift = None if prepared.domains.validation else _domain_shift(plan, prepared, store, encode)
    return Workload(prepared, audit, plan.stopping, plan.validator, plan.metric, shift, plan.start_learner)


def _domain_shift(plan: Plan, prepared: PreparedData, store: ArrayStore, encode: EncodeWith) -> DomainShift:
    model, domains, labelled = plan.template.model, prepared.domains, prepared.domains.labelled

    def described(role: str, rows: Array) -> Array:
        """Return pretrained features, also of a backbone that trials fine-tune, or else the samples."""
        if plan.inspection:
            return plan.inspection.descriptors[role == "target"][rows]
        if prepared.backbone_weights and model.pretrained and not model.frozen:
            frozen, digest = model.as_frozen(), plan.prepared.domains.by_role()[role].digest
            return vectors_of(frozen, encode(prepared, frozen, digest, rows))
        return model.trained_rows(store.open(domains.by_role()[role].digest))[rows]

    def comparable(source: Array, target: Array) -> tuple[Array, Array]:
        return (source, target) if plan.inspection else find_descriptors(model, source, target)

    scored = scored_rows(plan.template, domains, store.open)
    rows = distinct_rows(labelled, max(PROBE_ROWS, len(scored)), store.open)
    source, target = described("source", rows), described("target", scored)
    strata = labelled.strata[rows] if plan.kept.checks_neighbours else None
    descriptors = comparable(source, target)
    shift = measure_shift(*descriptors, labelled.shares, plan.stated_shares, strata)
    copies = np.array(copies_of(domains.target, scored)) if domains.target else None
    projection = project(descriptors[0], labelled.strata[rows], descriptors[1])
    shift = replace(shift, projection=replace(projection, weights=labelled.weights_of(rows), copies=copies))
    prior = name_prior(model, prepared, store.open)
    if prior:
        shift = replace(shift, by_name=prior.votes(target, shift.neighbours))
    if plan.task.defaults.uses_overlap:
        held_out = described("source", labelled.validation_rows[:CALIBRATED_ROWS])
        overlap = measure_overlap(*comparable(held_out, target))
        if kind_of(model).views.are_measurements:
            extrapolates = plan.template.train.extrapolates
            overlap = with_reference(overlap, labelled, store.open, held_out, target, extrapolates)
        shift = replace(shift, overlap=overlap)
    return replace(shift, metric=plan.spec.selection.metric if plan.kept.scores_source_by_metric else None)
