"""Running a fixed network over many samples, on Ray."""

import math
from collections.abc import Callable

import numpy as np
import ray
import torch

from shiftune.engine.messages import Workload
from shiftune.engine.outcomes import predict_target
from shiftune.engine.workload import Encoding
from shiftune.ray_backend import cluster
from shiftune.ray_backend.devices import on_own_device
from shiftune.ray_backend.pool import WorkerPool
from shiftune.ray_backend.transfer import DriverArrays
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.pretrained import ENCODER_ROWS, Encoder
from shiftune_models.nets.runtime import placed, using_threads
from shiftune_models.training.features import Encode

_MOST_BATCHES, _MOST_VALUES = 256, 40_000_000  # a call; its answer passes through Ray's object store
_built: dict[str, Encoder] = {}  # a worker's latest encoder, which takes longer to build than a call to run


def _encode(
    model: ModelConfig, threads: int, workload: Workload, arrays: DriverArrays, digest: str, rows: Array
) -> Array:
    workload.prepare_worker()
    weights = workload.prepared.weights_of(model)

    def encode(device: torch.device) -> Array:
        key = f"{model} {weights} {device}"
        if key not in _built:
            _built.clear()
            _built[key] = placed(build_encoder(model, arrays.open(weights).tobytes()), device)
        return _built[key].encode(arrays.open(digest)[rows])

    with using_threads(threads):
        return on_own_device(encode)


def features_of(
    model: ModelConfig, digest: str, rows: Array, workload: Workload, store: ArrayStore, pool: WorkerPool
) -> Array:
    """On all workers."""
    slots = pool.slots()
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    shared = model, max(int(slots.cpus), 1), workload, arrays, digest
    most = max(min(_MOST_BATCHES, _MOST_VALUES // (ENCODER_ROWS * math.prod(model.trained_shape))), 1)
    step = ENCODER_ROWS * min(-(-len(rows) // (ENCODER_ROWS * slots.count)), most)
    calls = [(*shared, rows[n : n + step]) for n in range(0, len(rows), step)]
    return np.concatenate(pool.map("Computing features", _encode, calls))


def encoding_on_ray(store: ArrayStore, pool: WorkerPool, note: Callable[[str], None]) -> Encoding:
    """It waits for Ray only if there is a sample to encode."""

    def encoding(workload: Workload) -> Encode:
        def encode(model: ModelConfig, digest: str, rows: Array) -> Array:
            cluster.send_by_value(workload.packages)
            note(f"Computing the features of {len(rows):,} samples with {model.backbone}, once.")
            return features_of(model, digest, rows, workload, store, pool)

        return encode

    return encoding


def _predict(config: Config, stored: tuple[str, bytes], workload: Workload, arrays: DriverArrays) -> Array:
    workload.prepare_worker()
    return on_own_device(lambda device: predict_target(config, stored, workload, arrays.open, device))


def predict_on_gpu(
    config: Config, stored: tuple[str, bytes], workload: Workload, store: ArrayStore, pool: WorkerPool
) -> Array:
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    return pool.map("Predicting", _predict, [(config, stored, workload, arrays)])[0]
