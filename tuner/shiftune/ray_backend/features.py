"""Running a fixed network over many samples, on Ray."""

import math
from collections.abc import Callable

import numpy as np
import ray

from shiftune.engine.messages import Workload
from shiftune.engine.outcomes import predict_target
from shiftune.engine.workload import Encoding
from shiftune.ray_backend import cluster
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.devices import as_task, on_own_device
from shiftune.ray_backend.transfer import DriverArrays
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.pretrained import ENCODER_ROWS
from shiftune_models.nets.runtime import placed, using_threads
from shiftune_models.training.features import Encode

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


def encoding_on_ray(
    store: ArrayStore, connected: Callable[[], Slots], note: Callable[[str], None]
) -> Encoding:
    """It waits for Ray only if there is a sample to encode."""

    def encoding(workload: Workload) -> Encode:
        def encode(model: ModelConfig, digest: str, rows: Array) -> Array:
            slots = connected()
            cluster.send_by_value(workload.packages)
            note(f"Computing the features of {len(rows):,} samples with {model.backbone}, once.")
            return features_of(model, digest, rows, workload, store, slots)

        return encode

    return encoding


def _predict(config: Config, stored: tuple[str, bytes], workload: Workload, arrays: DriverArrays) -> Array:
    workload.prepare_worker()
    return on_own_device(lambda device: predict_target(config, stored, workload, arrays.open, device))


def predict_on_gpu(
    config: Config, stored: tuple[str, bytes], workload: Workload, store: ArrayStore, slots: Slots
) -> Array:
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    try:
        return ray.get(as_task(_predict, slots).remote(config, stored, workload, arrays))
    except ray.exceptions.RayError as error:
        raise ShiftuneError(f"Predicting failed: {getattr(error, 'cause', None) or error}") from error
