"""Reverse validation (Ganin et al.): learn from a trial's own target labels, and adapt back to the source."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import ray
import torch

from shiftune.records import Trial
from shiftune.searching.capacity import Slots
from shiftune.searching.messages import Workload
from shiftune.searching.plan import Plan
from shiftune.searching.transfer import DriverArrays
from shiftune.searching.trial import assigned_device
from shiftune.selection.outputs import OutputShelf
from shiftune_models.config import Config
from shiftune_models.data.domains import Domains, Labelled, OpenArray, Unlabelled
from shiftune_models.data.pixels import Array
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError
from shiftune_models.materials import Materials
from shiftune_models.runtime import using_threads
from shiftune_models.training import Trainer


def reverse_accuracy(
    config: Config, predictions: Array, materials: Materials, open_array: OpenArray, device: torch.device
) -> float:
    """On the source's held-out samples. `predictions` label the target's first rows, its scoring sample."""
    source, target = materials.domains.source, materials.domains.target
    assert source is not None and target is not None
    unscored = len(open_array(target.digest)) - len(predictions)
    unused = np.repeat([False, True], [len(predictions), unscored])
    guessed = Labelled(target.digest, np.pad(predictions, (0, unscored)), unused, source.classes)
    swapped = replace(materials, domains=Domains(guessed, Unlabelled(source.digest)))
    trainer = Trainer(config, swapped, open_array, device)
    if not all(report.finite for report in trainer.run()):
        return 0.0
    rows = source.validation_rows
    with using_threads(config.train.threads):
        found = trainer.network.infer(open_array(source.digest)[rows]).probabilities.argmax(axis=1)
    return float((found == source.labels[rows]).mean())


@ray.remote
def _run(config: Config, predictions: Array, workload: Workload, arrays: DriverArrays) -> float:
    workload.prepare_worker()
    return reverse_accuracy(config, predictions, workload.materials, arrays.open, assigned_device())


def reverse_accuracies(
    plan: Plan,
    shelf: OutputShelf,
    workload: Workload,
    store: ArrayStore,
    slots: Slots,
    trials: Sequence[Trial],
) -> list[float]:
    runs = [(plan.config(trial), shelf[trial.number].predictions) for trial in trials]
    arrays = DriverArrays(store, ray.get_runtime_context().get_node_id())
    task = _run.options(num_cpus=slots.cpus, num_gpus=slots.gpus)
    try:
        return ray.get([task.remote(*run, workload, arrays) for run in runs])
    except ray.exceptions.RayError as error:
        raise ShiftuneError(f"Reverse validation failed: {getattr(error, 'cause', None) or error}") from error
