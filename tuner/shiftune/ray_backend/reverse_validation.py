"""Reverse validation (Ganin et al.): learn from a trial's own target labels, and adapt back to the source."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import ray
import torch

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.messages import Workload
from shiftune.ray_backend.devices import on_own_device
from shiftune.ray_backend.pool import WorkerPool
from shiftune.ray_backend.transfer import DriverArrays
from shiftune.records import Trial
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Domains, Labelled, Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.nets.runtime import using_threads
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.resolution import start_learner
from shiftune_models.validation.scoring import scored_rows


def reverse_accuracy(
    config: Config, predictions: Array, prepared: PreparedData, open_array: OpenArray, device: torch.device
) -> float:
    """On the source's held-out samples. `predictions` label the target's scoring sample."""
    source, target = prepared.domains.source, prepared.domains.target
    assert source is not None and target is not None
    scored, count = scored_rows(config, prepared.domains, open_array), len(open_array(target.digest))
    labels = np.zeros(count, predictions.dtype)
    labels[scored] = predictions
    guessed = Labelled(target.digest, labels, ~np.isin(np.arange(count), scored), source.task)
    swapped = replace(prepared, domains=Domains(guessed, Unlabelled(source.digest)))
    learner = start_learner(config, swapped, open_array, device)
    if not all(report.finite for report in learner.run()):
        return 0.0
    rows = source.validation_rows
    with using_threads(config.train.threads):
        found = learner.model.infer(open_array(source.digest)[rows]).probabilities
    return source.task.accuracy(
        source.task.predict(found), source.labels[rows], weights=source.weights_of(rows)
    )


def _run(config: Config, predictions: Array, workload: Workload, arrays: DriverArrays) -> float:
    workload.prepare_worker()
    return on_own_device(lambda x: reverse_accuracy(config, predictions, workload.prepared, arrays.open, x))


def reverse_accuracies(
    coordinator: Coordinator,
    workload: Workload,
    store: ArrayStore,
    pool: WorkerPool,
    trials: Sequence[Trial],
) -> list[float]:
    runs = [(coordinator.config(x), coordinator.outputs[x.number].predictions) for x in trials]
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    found = pool.map("Reverse validation", _run, [(*run, workload, arrays) for run in runs])
    return [float(accuracy) for accuracy in found]
