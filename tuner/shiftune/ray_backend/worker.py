"""A worker as Ray Tune sees it. It is reused, and keeps its imports and its mapped data."""

import functools
import logging
import math
import socket
import time
import traceback
from dataclasses import replace
from typing import Any

import ray
import torch
from ray import tune

from shiftune.engine.messages import Assignment, Update, Workload, checkpoint_name
from shiftune.engine.stopping import Stop
from shiftune.engine.trial_run import TrialRun
from shiftune.ray_backend.transfer import DriverArrays
from shiftune.system.failures import is_full_disk
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)

_SENDING_SECONDS = 2


def assigned_device() -> torch.device:
    """A worker that was given no GPU can still see every GPU, so Ray's assignment decides."""
    return torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")


class ShiftuneTrial(tune.Trainable):
    def setup(self, config: dict[str, Any], workload: Workload, arrays: DriverArrays) -> None:  # type: ignore[override]
        self._workload, self._open_array = workload, functools.cache(arrays.open)
        self.reset_config(config)
        workload.prepare_worker()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._assignment: Assignment | None = None
        self._run: TrialRun | None = None
        self._saved = math.inf
        torch.cuda.empty_cache()  # or the next trial would count the cache as taken
        return True

    def assign(self, assignment: Assignment | None) -> None:
        self._assignment, self._saved = assignment, time.monotonic()

    def step(self) -> dict[str, Any]:
        """Quick reports travel together, since the worker idles while the driver answers."""
        if (assignment := self._assignment) is None:
            return {"updates": [None]}
        due, updates = time.monotonic() + _SENDING_SECONDS, []
        while True:
            updates.append(update := self._advance(assignment))
            is_urgent = update.last or update.at_rung or update.checkpointed or update.trouble
            if is_urgent or time.monotonic() >= due:
                return {"updates": updates}

    def _advance(self, assignment: Assignment) -> Update:
        placement = {}
        try:
            if self._run is None:
                placement = _placement()
                self._run = self._start(assignment)
                placement["precision"] = self._run.precision
                placement |= {"resumed_from_step": str(step)} if (step := self._run.steps_done) else {}
            update = self._run.advance()
            if not update.last and time.monotonic() - self._saved >= self._workload.checkpoint_seconds:
                self._save(assignment, self._run.checkpoint(), update)
        except (torch.AcceleratorError, ray.exceptions.RayError):
            raise  # the process or its connection is spoilt, and the trial goes on with another worker
        except Exception as error:  # reported, not raised, so that the worker serves the next trial
            update = _failure(error)
        update.placement = placement
        return update

    def _start(self, assignment: Assignment) -> TrialRun:
        config, is_baseline = assignment.config, assignment.is_baseline
        run = TrialRun(config, is_baseline, self._workload, self._open_array, assigned_device())
        checkpoint = assignment.checkpoint
        if assignment.resumes and assignment.storage and not checkpoint:
            try:
                checkpoint = assignment.storage.read(checkpoint_name(assignment.number))
            except ShiftuneError as error:
                logger.warning("The trial starts again: %s", error)
        if checkpoint:
            run.restore(checkpoint)
        return run

    def _save(self, assignment: Assignment, checkpoint: bytes, update: Update) -> None:
        update.checkpointed, update.checkpoint = True, checkpoint
        if assignment.storage:
            try:
                storage = replace(assignment.storage, retry_seconds=0)
                storage.write(checkpoint_name(assignment.number), checkpoint)
                update.checkpoint = None
            except ShiftuneError as error:
                logger.warning("The checkpoint goes through the driver: %s", error)
        self._saved = time.monotonic()


def _placement() -> dict[str, str]:
    return {
        "device": assigned_device().type,
        "gpu_ids": ",".join(map(str, ray.get_gpu_ids())),
        "node": ray.get_runtime_context().get_node_id(),
    }


def _failure(error: Exception) -> Update:
    if is_full_disk(error):  # every other trial on this node would fail too
        return Update(0, 0.0, trouble=f"On the node {socket.gethostname()}: {error}")
    reason = f"{type(error).__name__}: {error}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in reason:
        reason = f"It ran out of memory. {reason}"
    return Update(0, 0.0, stop=Stop("failed", reason), last=True, traceback=traceback.format_exc())
