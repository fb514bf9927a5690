"""What is computed once for all trials: a pretrained backbone's features, on Ray, and the survey."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import ray

from shiftune.engine.messages import Workload
from shiftune.engine.plan import Plan
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.devices import as_task, on_own_device
from shiftune.ray_backend.transfer import DriverArrays
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Unlabelled, distinct_rows
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.inputs import find_descriptors, kind_of
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.pretrained import ENCODER_ROWS
from shiftune_models.nets.runtime import placed, using_threads
from shiftune_models.training.preparation import FeatureCache
from shiftune_models.validation.measures import PROBE_ROWS
from shiftune_models.validation.regression import CALIBRATED_ROWS, Overlap
from shiftune_models.validation.scoring import scored_rows
from shiftune_models.validation.survey import Survey

_MOST_BATCHES = 256  # a task; its answer passes through Ray's object store


def _encode(config: Config, workload: Workload, arrays: DriverArrays, digest: str, rows: Array) -> Array:
    workload.prepare_worker()
    weights = workload.prepared.backbone_weights
    assert weights is not None
    content, samples = arrays.open(weights).tobytes(), arrays.open(digest)[rows]
    with using_threads(config.train.threads):
        return on_own_device(lambda x: placed(build_encoder(config.model, content), x).encode(samples))


def features_of(
    digest: str, rows: Array, template: Config, workload: Workload, store: ArrayStore, slots: Slots
) -> Array:

    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    task = as_task(_encode, slots)
    count = len(rows)
    step = ENCODER_ROWS * min(-(-count // (ENCODER_ROWS * slots.count)), _MOST_BATCHES)
    starts = range(0, count, step)
    parts = [task.remote(template, workload, arrays, digest, rows[start : start + step]) for start in starts]
    try:
        return np.concatenate([ray.get(parts.pop(0)).copy() for _ in starts])
    except ray.exceptions.RayError as error:
        raise ShiftuneError(f"Computing features failed: {getattr(error, 'cause', None) or error}") from error


def with_features(
    workload: Workload, template: Config, store: ArrayStore, slots: Slots, note: Callable[[str], None]
) -> Workload:
    """The same workload, on features in place of samples."""
    prepared, audit = workload.prepared, workload.audit_inputs
    weights = prepared.backbone_weights
    assert weights is not None

    def encode(digest: str) -> Array:
        count = len(store.open(digest))
        note(f"Computing the features of {count:,} samples with {template.model.backbone}, once.")
        return features_of(digest, np.arange(count), template, workload, store, slots)

    cache = FeatureCache(template.model, weights, store)
    prepared = replace(prepared, domains=prepared.domains.converted(lambda x: cache.features(x, encode)))
    audit = audit and Unlabelled(cache.features(audit.digest, encode))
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
            frozen, digest = replace(model, frozen=True), plan.prepared.domains.by_role()[role].digest
            found = features_of(digest, rows, replace(plan.template, model=frozen), workload, store, slots)
            return frozen.trained_part(found)
        return model.trained_part(store.open(domains.by_role()[role].digest))[rows]

    scored = scored_rows(plan.template, domains, store.open)
    rows = distinct_rows(domains.source, max(PROBE_ROWS, len(scored)), store.open)
    source, target = described("source", rows), described("target", scored)
    strata = domains.source.strata[rows] if plan.checks_neighbours else None
    survey = Survey.of(
        *find_descriptors(model, source, target), domains.source.shares, plan.stated_shares, strata
    )
    if not domains.source.task.has_classes:
        held_out = described("source", domains.source.validation_rows[:CALIBRATED_ROWS])
        overlap = Overlap.of(*find_descriptors(model, held_out, target), kind_of(model).holds_causes)
        survey = replace(survey, overlap=overlap)
    return replace(workload, survey=survey)
