"""What is computed once for all trials: a pretrained backbone's features, and the survey."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shiftune.engine.backbones import Option
from shiftune.engine.messages import Workload
from shiftune.engine.plan import Plan, chosen_plan, plan_with
from shiftune.records import Earlier
from shiftune.specs.spec import Spec
from shiftune_models.arrays import Array
from shiftune_models.data.domains import Unlabelled, distinct_rows
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs import find_descriptors, kind_of
from shiftune_models.training.features import Encode, FeatureCache
from shiftune_models.training.preparation import name_prior
from shiftune_models.training.simple.extrapolation import with_reference
from shiftune_models.training.unknown import with_guessed_labels
from shiftune_models.validation.measures import PROBE_ROWS
from shiftune_models.validation.regression import CALIBRATED_ROWS, Overlap
from shiftune_models.validation.scoring import scored_rows
from shiftune_models.validation.survey import Survey

Encoding = Callable[[Workload], Encode]  # where backbones run: on Ray, or in this process


def with_best_backbones(
    spec: Spec, options: Sequence[Option], store: ArrayStore, earlier: Earlier, encoding: Encoding
) -> tuple[Plan, list[str]]:
    """The plan, and the ids of the target's rows."""

    def sample(option: Option, digest: str) -> Array:
        encode = encoding(Workload.of(plan_with(spec, option, earlier), None))
        return FeatureCache(option.prepared, store, encode).sample(option.model.as_frozen(), digest)

    return chosen_plan(spec, options, store, earlier, sample)


def prepare_workload(plan: Plan, audit: Unlabelled | None, store: ArrayStore, encoding: Encoding) -> Workload:
    """On an encoder's features in place of the samples, if the model has one."""
    workload, model = Workload.of(plan, audit), plan.template.model
    encode, prepared = encoding(workload), plan.prepared
    if model.has_encoder:
        cache = FeatureCache(prepared, store, encode)
        prepared, audit = cache.converted(model), audit and Unlabelled(cache.features(model, audit.digest))
    workload = replace(
        workload, prepared=with_guessed_labels(prepared, plan.template, store), audit_inputs=audit
    )
    return _with_survey(workload, plan, store, encode)


def _with_survey(workload: Workload, plan: Plan, store: ArrayStore, encode: Encode) -> Workload:
    """A frozen backbone's workload holds its features already."""
    domains, weights = workload.prepared.domains, workload.prepared.backbone_weights
    model = plan.template.model
    if domains.validation:
        return workload
    assert domains.source is not None and domains.target is not None

    def described(role: str, rows: Array) -> Array:
        if weights and model.pretrained and not model.frozen:
            frozen, digest = model.as_frozen(), plan.prepared.domains.by_role()[role].digest
            return frozen.trained_part(encode(frozen, digest, rows))
        return model.trained_rows(store.open(domains.by_role()[role].digest))[rows]

    scored = scored_rows(plan.template, domains, store.open)
    rows = distinct_rows(domains.source, max(PROBE_ROWS, len(scored)), store.open)
    source, target = described("source", rows), described("target", scored)
    strata = domains.source.strata[rows] if plan.checks_neighbours else None
    survey = Survey.of(
        *find_descriptors(model, source, target), domains.source.shares, plan.stated_shares, strata
    )
    if prior := name_prior(model, workload.prepared, store.open):
        survey = replace(survey, by_name=prior.votes(target, survey.neighbours))
    if not domains.source.task.has_classes:
        held_out = described("source", domains.source.validation_rows[:CALIBRATED_ROWS])
        overlap = Overlap.of(*find_descriptors(model, held_out, target), kind_of(model).holds_causes)
        if plan.template.train.extrapolates:
            overlap = with_reference(overlap, domains.source, store.open, held_out, target)
        survey = replace(survey, overlap=overlap)
    return replace(workload, survey=replace(survey, metric=plan.source_metric))
