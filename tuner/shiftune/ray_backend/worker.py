"""A worker as Ray Tune sees it. It is reused, and keeps its imports and its mapped data."""

import functools
import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import ray
import torch
from ray import tune

from shiftune.engine.gpus import Gpu
from shiftune.engine.messages import Assignment, Update, checkpoint_name
from shiftune.engine.trial_run import TrialRun, failure
from shiftune.engine.workload import Workload
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.devices import device_of, inspect_gpu, may_be_the_gpus
from shiftune.ray_backend.team import Team
from shiftune.ray_backend.transfer import Driver
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)

_SENDING_SECONDS = 2


@dataclass
class Greeting:
    """A worker without a trial sends this. The driver answers by calling `assign` on its handle."""

    handle: Any
    gpu: Gpu | None


class ShiftuneTrial(tune.Trainable):
    _assignment: Assignment | None = None
    _run: TrialRun | Team | None = None
    _team: Team | None = None
    _gpu: Gpu | None = None
    _has_greeted = False

    def setup(self, config: dict[str, Any], workload: Workload, driver: Driver, slots: Slots) -> None:  # type: ignore[override]
        self._has_team = slots.workers > 1
        self._new_team = functools.partial(Team, slots, workload, driver, config["request"])
        self._workload = workload
        self._open_array = functools.cache(driver.open)
        driver.prepare_worker()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.release()
        return True

    def release(self) -> None:
        if self._run:
            self._run.close()
        self._assignment = self._run = None
        self._has_greeted = False
        torch.cuda.empty_cache()  # Otherwise the next trial would count the cache as taken.

    def assign(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._saved = time.monotonic()

    def step(self) -> dict[str, Any]:
        """Send quick reports together, since the worker idles while the driver answers."""
        if self._assignment is None:
            return {"greeting": self._greet()}
        due = time.monotonic() + _SENDING_SECONDS
        updates = []
        while True:
            update = self._advance(self._assignment)
            updates.append(update)
            if update.last or update.at_rung or update.checkpointed or time.monotonic() >= due:
                return {"updates": updates}

    def _greet(self) -> Greeting:
        if self._has_greeted:
            time.sleep(_SENDING_SECONDS)  # It idles on a retired GPU.
        elif not (self._gpu and self._gpu.fault):
            self._gpu = inspect_gpu()
        self._has_greeted = True
        return Greeting(ray.get_runtime_context().current_actor, self._gpu)

    def _advance(self, assignment: Assignment) -> Update:
        is_first = self._run is None
        try:
            self._run = self._run or self._start(assignment)
            update = self._run.advance()
            if not update.last and time.monotonic() - self._saved >= assignment.checkpoint_seconds:
                self._save(assignment, self._run.checkpoint(), update)
        except Exception as error:
            update = failure(error)
            if not update.fatal and (isinstance(error, ray.exceptions.RayError) or may_be_the_gpus(error)):
                raise  # The trial goes on with another worker.
        gpu = inspect_gpu() if update.stop and self._gpu else None
        if gpu and gpu.fault:
            raise ShiftuneError(f"{gpu} has failed: {gpu.fault}")
        if is_first:
            update.placement |= {
                "gpu_ids": self._gpu.ids if self._gpu else "",
                "node": ray.get_runtime_context().get_node_id(),
            }
        return update

    def _start(self, assignment: Assignment) -> TrialRun | Team:
        if self._has_team:
            self._team = self._team if self._team and self._team.is_alive else self._new_team(self.logdir)
            return self._team.start(assignment.config)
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

    def _save(self, assignment: Assignment, checkpoint: bytes | None, update: Update) -> None:
        update.checkpoint = checkpoint
        update.checkpointed = checkpoint is not None
        if checkpoint and assignment.storage:
            try:
                storage = replace(assignment.storage, retry_seconds=0)
                storage.write(checkpoint_name(assignment.number), checkpoint)
                update.checkpoint = None
            except ShiftuneError as error:
                logger.warning("The checkpoint goes through the driver: %s", error)
        self._saved = time.monotonic()
