"""A worker as Ray Tune sees it. It is reused, and keeps its imports and its mapped data."""

import functools
import logging
import math
import socket
import time
import traceback
from dataclasses import dataclass, replace
from typing import Any

import ray
import torch
from ray import tune

from shiftune.engine.gpus import Gpu
from shiftune.engine.messages import Assignment, Update, Workload, checkpoint_name
from shiftune.engine.stopping import Stop
from shiftune.engine.trial_run import TrialRun
from shiftune.ray_backend.devices import device_of, inspect_gpu, may_be_the_gpus
from shiftune.ray_backend.transfer import DriverArrays
from shiftune.system.failures import is_full_disk
from shiftune.system.optimisers import spare_the_compiler
from shiftune_models.errors import ShiftuneError
from shiftune_models.training.gradient.cuda_graphs import CaptureError

logger = logging.getLogger(__name__)

_SENDING_SECONDS = 2


@dataclass
class Greeting:
    """A worker's result while it has no trial. The driver answers by calling `assign` on its handle."""

    handle: Any
    gpu: Gpu | None


class ShiftuneTrial(tune.Trainable):
    def setup(self, config: dict[str, Any], workload: Workload, arrays: DriverArrays) -> None:  # type: ignore[override]
        self._workload, self._open_array = workload, functools.cache(arrays.open)
        self._gpu: Gpu | None = None
        self.reset_config(config)
        workload.prepare_worker()
        spare_the_compiler()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.release()
        return True

    def release(self) -> None:
        self._assignment: Assignment | None = None
        self._run: TrialRun | None = None
        self._saved, self._has_greeted = math.inf, False
        torch.cuda.empty_cache()  # or the next trial would count the cache as taken

    def assign(self, assignment: Assignment) -> None:
        self._assignment, self._saved = assignment, time.monotonic()

    def step(self) -> dict[str, Any]:
        """Quick reports travel together, since the worker idles while the driver answers."""
        if (assignment := self._assignment) is None:
            return {"greeting": self._greet()}
        due, updates = time.monotonic() + _SENDING_SECONDS, []
        while True:
            updates.append(update := self._advance(assignment))
            is_urgent = update.last or update.at_rung or update.checkpointed or update.trouble
            if is_urgent or time.monotonic() >= due:
                return {"updates": updates}

    def _greet(self) -> Greeting:
        if self._has_greeted:
            time.sleep(_SENDING_SECONDS)  # it idles on a retired GPU
        elif not (self._gpu and self._gpu.fault):
            self._gpu = inspect_gpu()
        self._has_greeted = True
        return Greeting(ray.get_runtime_context().current_actor, self._gpu)

    def _advance(self, assignment: Assignment) -> Update:
        placement = {}
        try:
            if self._run is None:
                placement = {
                    "device": device_of(self._gpu).type,
                    "gpu_ids": self._gpu.ids if self._gpu else "",
                    "node": ray.get_runtime_context().get_node_id(),
                }
                self._run = self._start(assignment)
                placement["precision"] = self._run.precision
                placement |= {"resumed_from_step": str(step)} if (step := self._run.steps_done) else {}
            update = self._run.advance()
            if not update.last and time.monotonic() - self._saved >= self._workload.checkpoint_seconds:
                self._save(assignment, self._run.checkpoint(), update)
        except CaptureError as error:  # it would recur on any worker, and is no fault of the GPU
            return Update(0, 0.0, trouble=str(error))
        except Exception as error:
            if isinstance(error, ray.exceptions.RayError) or may_be_the_gpus(error):
                raise  # the trial goes on with another worker
            update = _failure(error)  # and this worker serves the next trial
        if update.stop and self._gpu and (gpu := inspect_gpu()) and gpu.fault:
            raise ShiftuneError(f"{gpu} has failed: {gpu.fault}")
        update.placement = placement
        return update

    def _start(self, assignment: Assignment) -> TrialRun:
        run = TrialRun(assignment.config, self._workload, self._open_array, device_of(self._gpu))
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


def _failure(error: Exception) -> Update:
    if is_full_disk(error):  # every other trial on this node would fail too
        return Update(0, 0.0, trouble=f"On the node {socket.gethostname()}: {error}")
    reason = f"{type(error).__name__}: {error}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in reason:
        reason = f"It ran out of memory. {reason}"
    return Update(0, 0.0, stop=Stop("failed", reason), last=True, traceback=traceback.format_exc())
