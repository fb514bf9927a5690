"""A pretrained backbone's features, computed once by Ray tasks on the kind of device that trials get."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import ray

from shiftune.searching.capacity import Slots
from shiftune.searching.messages import Workload
from shiftune.searching.transfer import DriverArrays
from shiftune.searching.trial import assigned_device
from shiftune_models.config import Config
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.pixels import Array
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.materials import FeatureCache
from shiftune_models.nets.pretrained import ENCODER_ROWS, Encoder
from shiftune_models.runtime import using_threads

_MOST_BATCHES = 256  # a task; its answer passes through Ray's object store


@ray.remote
def _encode(config: Config, workload: Workload, arrays: DriverArrays, digest: str, rows: slice) -> Array:
    workload.prepare_worker()
    weights = workload.materials.backbone_weights
    assert weights is not None
    encoder = Encoder(config.model, arrays.open(weights).tobytes()).to(assigned_device())
    with using_threads(config.train.threads):
        return encoder.encode(arrays.open(digest)[rows])


def features_of(
    digest: str, count: int, template: Config, workload: Workload, store: ArrayStore, slots: Slots
) -> Array:
    """Of an array's first `count` images."""
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    task = _encode.options(num_cpus=slots.cpus, num_gpus=slots.gpus)
    count = min(count, len(store.open(digest)))
    step = ENCODER_ROWS * min(-(-count // (ENCODER_ROWS * slots.count)), _MOST_BATCHES)
    rows = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    parts = [task.remote(template, workload, arrays, digest, part) for part in rows]
    try:
        return np.concatenate([ray.get(parts.pop(0)).copy() for _ in rows])
    except ray.exceptions.RayError as error:
        raise ShiftuneError(f"Computing features failed: {getattr(error, 'cause', None) or error}") from error


def with_features(
    workload: Workload, template: Config, store: ArrayStore, slots: Slots, note: Callable[[str], None]
) -> Workload:
    """The same workload, on features in place of pixels."""
    materials, audit = workload.materials, workload.audit_inputs
    weights = materials.backbone_weights
    assert weights is not None

    def encode(digest: str) -> Array:
        count = len(store.open(digest))
        note(f"Computing the features of {count:,} samples with {template.model.backbone}, once.")
        return features_of(digest, count, template, workload, store, slots)

    cache = FeatureCache(template.model, weights, store)
    return replace(
        workload,
        materials=replace(
            materials, domains=materials.domains.converted(lambda x: cache.features(x, encode))
        ),
        audit_inputs=audit and Unlabelled(cache.features(audit.digest, encode)),
    )
