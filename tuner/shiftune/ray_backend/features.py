"""What is computed once for all trials: a pretrained backbone's features, on Ray, and the survey."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import ray

from shiftune.engine.backbones import Option
from shiftune.engine.messages import Workload
from shiftune.engine.plan import Plan, chosen_plan, plan_with
from shiftune.ray_backend import cluster
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.devices import as_task, on_own_device
from shiftune.ray_backend.transfer import DriverArrays
from shiftune.records import Earlier
from shiftune.specs.spec import Spec
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, ModelConfig
from shiftune_models.data.domains import Unlabelled, distinct_rows
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.inputs import find_descriptors, kind_of
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.pretrained import ENCODER_ROWS
from shiftune_models.nets.runtime import placed, using_threads
from shiftune_models.training.features import FeatureCache
from shiftune_models.training.preparation import name_prior
from shiftune_models.validation.measures import PROBE_ROWS
from shiftune_models.validation.regression import CALIBRATED_ROWS, Overlap
from shiftune_models.validation.scoring import scored_rows
from shiftune_models.validation.survey import Survey

_MOST_BATCHES, _MOST_VALUES = 256, 40_000_000  # a task; its answer passes through Ray's object store


def _encode(
    model: ModelConfig, threads: int, workload: Workload, arrays: DriverArrays, digest: str, rows: Array
) -> Array:
    workload.prepare_worker()
    content, samples = arrays.open(workload.prepared.weights_of(model)).tobytes(), arrays.open(digest)[rows]
    with using_threads(threads):
        return on_own_device(lambda x: placed(build_encoder(model, content), x).encode(samples))


def features_of(
    model: ModelConfig, digest: str, rows: Array, workload: Workload, store: ArrayStore, slots: Slots
) -> Array:
    """On all workers."""
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    task, threads, count = as_task(_encode, slots), max(int(slots.cpus), 1), len(rows)
    most = max(min(_MOST_BATCHES, _MOST_VALUES // (ENCODER_ROWS * math.prod(model.trained_shape))), 1)
    step = ENCODER_ROWS * min(-(-count // (ENCODER_ROWS * slots.count)), most)
    starts = range(0, count, step)
    parts = [task.remote(model, threads, workload, arrays, digest, rows[n : n + step]) for n in starts]
    try:
        return np.concatenate([ray.get(parts.pop(0)).copy() for _ in starts])
    except ray.exceptions.RayError as error:
        raise ShiftuneError(f"Computing features failed: {getattr(error, 'cause', None) or error}") from error


def _cache(workload: Workload, store: ArrayStore, slots: Slots, note: Callable[[str], None]) -> FeatureCache:
    def encode(model: ModelConfig, digest: str, rows: Array) -> Array:
        note(f"Computing the features of {len(rows):,} samples with {model.backbone}, once.")
        return features_of(model, digest, rows, workload, store, slots)

    return FeatureCache(workload.prepared, store, encode)


def with_best_backbones(
    spec: Spec, options: Sequence[Option], store: ArrayStore, earlier: Earlier, connected: Callable[[], Slots]
) -> tuple[Plan, list[str]]:
    """The plan, and the ids of the target's rows. It waits for Ray only if there is a sample to encode."""

    def sample(option: Option, digest: str) -> Array:
        slots = connected()
        workload = Workload.of(plan_with(spec, option, earlier), None)
        cluster.send_by_value(workload.packages)
        return _cache(workload, store, slots, lambda text: None).sample(option.model.as_frozen(), digest)

    return chosen_plan(spec, options, store, earlier, sample)


def with_features(
    workload: Workload, template: Config, store: ArrayStore, slots: Slots, note: Callable[[str], None]
) -> Workload:
    """The same workload, on features in place of samples."""
    cache, audit = _cache(workload, store, slots, note), workload.audit_inputs
    prepared = cache.converted(template.model)
    audit = audit and Unlabelled(cache.features(template.model, audit.digest))
    return replace(workload, prepared=prepared, audit_inputs=audit)


def with_survey(workload: Workload, plan: Plan, store: ArrayStore, slots: Slots) -> Workload:
    """A frozen backbone's workload holds its features already."""
    domains, weights = workload.prepared.domains, workload.prepared.backbone_weights
    model = plan.template.model
    if domains.validation:
        return workload
    assert domains.source is not None and domains.target is not None

    def described(role: str, rows: Array) -> Array:
        if weights and model.pretrained and not model.frozen:
            frozen, digest = model.as_frozen(), plan.prepared.domains.by_role()[role].digest
            return frozen.trained_part(features_of(frozen, digest, rows, workload, store, slots))
        return model.trained_part(store.open(domains.by_role()[role].digest))[rows]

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
        survey = replace(survey, overlap=overlap)
    return replace(workload, survey=survey)
