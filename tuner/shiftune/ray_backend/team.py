"""Several workers that train each trial of a function together, under Ray Train."""

import functools
import os
import sys
import threading
import zlib
from contextlib import closing, suppress
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.queue import Queue

from shiftune.engine.messages import Update
from shiftune.engine.trial_run import TrialRun, failure
from shiftune.engine.workload import Workload
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.transfer import Driver
from shiftune_models.configuration.config import Config
from shiftune_models.functions import distributed
from shiftune_models.training.learner import Stopped


class ReportedError(Exception):
    """A worker ends with this once it has reported a trial's failure. Any other end is its death."""


def mark_of(request: str) -> int:
    """Return the few bytes of memory that the team of this Tune trial asks for, and is known by."""
    return 1 + zlib.crc32(request.encode()) % 2**20


def disband(request: str) -> None:
    """Free what the team of this Tune trial holds or waits for.

    Ray Train does that after its owner's end only where Ray has a dashboard, and gives its groups no names.
    """
    for key, group in ray.util.placement_group_table().items():
        bundle = next(iter(group["bundles"].values()))
        if "CPU" in bundle and bundle.get("memory") == mark_of(request) and group["state"] != "REMOVED":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(bytes.fromhex(key))))


class Team:
    """It stands in for a `TrialRun`. Its workers run one trial after another, until they are disbanded.

    The first worker has the real `TrialRun`, and is told by a queue when to go on. The others only call the
    function, whose adapter keeps them in step with the first.
    """

    def __init__(self, slots: Slots, workload: Workload, driver: Driver, request: str, folder: str) -> None:
        from ray.train import RunConfig, ScalingConfig  # slow to import
        from ray.train.torch import TorchConfig, TorchTrainer

        from shiftune.ray_backend.one_machine import LOOPBACK, OnOneMachine

        # Where Ray's own connections stay on loopback, so do those of the workers.
        is_private = sys.platform == "linux" and ray.util.get_node_ip_address() == LOOPBACK
        backend = "nccl" if slots.gpus == 1 else "gloo"  # NCCL shares no GPU.
        self._orders = Queue(actor_options={"num_cpus": 0})
        self._updates = Queue(actor_options={"num_cpus": 0})
        self._order: Config | bool = False  # a config starts a trial, true goes on with it, and false ends it
        self._death: Exception | None = None
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"  # The function's paths are relative to where we are.
        work = functools.partial(_work, self._orders, self._updates, workload, driver)
        trainer = TorchTrainer(
            lambda: work(),
            torch_config=(OnOneMachine if is_private else TorchConfig)(backend=backend),
            scaling_config=ScalingConfig(
                num_workers=slots.workers,
                use_gpu=slots.gpus > 0,
                resources_per_worker={"CPU": slots.cpus, "GPU": slots.gpus, "memory": mark_of(request)},
            ),
            run_config=RunConfig(storage_path=folder),
        )
        self._fitting = threading.Thread(target=self._fit, args=[trainer], daemon=True)
        self._fitting.start()

    @property
    def is_alive(self) -> bool:
        return self._fitting.is_alive()

    def _fit(self, trainer: Any) -> None:
        """Run the workers, which end only by an error."""
        try:
            trainer.fit()
        except Exception as error:
            causes = getattr(error, "worker_failures", {}).values()
            if not causes or not all(isinstance(cause, ReportedError) for cause in causes):
                self._death = error
            self._updates.put(failure(error))

    def start(self, config: Config) -> "Team":
        self._order = config
        return self

    def advance(self) -> Update:
        self._orders.put(self._order)
        self._order = True
        update: Update = self._updates.get()
        if update.traceback or update.fatal:
            self._fitting.join()  # Only then is it known whether a worker died, and made the others fail.
        if self._death:
            raise ray.exceptions.RayError(f"A worker of the trial was lost: {self._death}")
        return update

    def close(self) -> None:
        self._orders.put(False)

    def checkpoint(self) -> None:
        """A function cannot be checkpointed, so an interrupted trial starts again."""


def _work(orders: Queue, updates: Queue, workload: Workload, driver: Driver) -> None:
    from ray.train.collective import broadcast_from_rank_zero
    from ray.train.torch import get_device

    try:
        driver.prepare_worker()
        device = get_device()
        open_array = functools.cache(driver.open)
        while distributed.rank():
            config = broadcast_from_rank_zero(None)
            learner: Any = workload.start_learner(config, workload.prepared, open_array, device)
            with closing(learner), suppress(Stopped):
                list(learner.run())
        while True:
            config = broadcast_from_rank_zero(orders.get())
            with closing(TrialRun(config, workload, open_array, device)) as run:
                updates.put(run.advance())
                while orders.get():
                    updates.put(run.advance())
    except Exception as error:
        updates.put(failure(error))
        # The others may be waiting for this one, so Ray Train has to end them.
        raise ReportedError(str(error)) from None
