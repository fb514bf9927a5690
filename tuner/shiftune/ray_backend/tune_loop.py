"""Ray Tune, driven by the dispatcher. Each of Tune's trials is a request for one worker,
which then runs one of our trials after another.
"""

import logging
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.dispatch import Dispatcher
from shiftune.engine.gpus import Gpu
from shiftune.engine.workload import Workload
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.cluster import live_nodes, warn_of_cpu
from shiftune.ray_backend.team import disband, mark_of
from shiftune.ray_backend.transfer import Driver
from shiftune.ray_backend.worker import Greeting, ShiftuneTrial
from shiftune.system.environment import exported
from shiftune.system.signals import catching_signals

logger = logging.getLogger(__name__)

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow is the record
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # and the study is what a search resumes from
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",  # a stopped worker has nothing to save
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # the dispatcher sets the limit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints its banners even at verbose=0
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # or Tune would restart such a trial by itself
}
_LOOK_SECONDS = 3
_SLOW_STEP_SECONDS = 1


class _Link:
    """It holds the driver's state. Tune pickles its searcher and scheduler, but never uses those copies."""

    def __init__(self, coordinator: Coordinator, slots: Slots, stop: threading.Event):
        self.slots = slots
        self._coordinator = coordinator
        self._nodes = live_nodes()
        self._next_look = 0.0
        self._had_room = False
        self.dispatcher = Dispatcher(
            coordinator,
            lambda idle: self.slots.wanted(self._nodes, idle),
            lambda workers, idle: self.slots.spare(self._nodes, workers, idle),
        )
        self.stop = stop
        self.requests: dict[str, TuneTrial | None] = {}  # that have not ended, oldest first
        self.spares: set[str] = set()  # those of them that ask for a core beside the GPUs' workers
        self.handles: dict[str, Any] = {}  # of the workers that have started
        self._unusable: set[Gpu] = set()  # by torch
        self.error: Exception | None = None

    @property
    def is_over(self) -> bool:
        return self.stop.is_set() or self.error is not None or not self.dispatcher.work

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Keep an error for later. Tune would turn it into text, and leave its workers running."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def forget(self, trial: TuneTrial) -> None:
        self.requests.pop(trial.trial_id, None)
        self.spares.discard(trial.trial_id)
        self.handles.pop(trial.trial_id, None)
        if self.slots.workers > 1:
            disband(trial.trial_id)

    def forget_all(self) -> None:
        for trial in filter(None, list(self.requests.values())):
            self.forget(trial)

    def lacking(self, is_spare: bool) -> int:
        """Return how many more workers of this sort to ask for. It is negative where there are too many."""
        asked = len(self.spares) if is_spare else len(self.requests) - len(self.spares)
        return self.dispatcher.wanted_workers(is_spare) - asked

    def answer(self, worker: str, greeting: Greeting) -> bool:
        """Return whether the worker goes on. It gets its trial before its next step."""
        gpu = greeting.gpu
        self.handles[worker], greeting.handle = greeting.handle, None  # Tune keeps every result.
        if not self.dispatcher.admits(worker, gpu):
            return True
        if gpu and gpu.problem and not self.slots.gpu_problem and gpu not in self._unusable:
            if all(other.node != gpu.node for other in self._unusable):
                warn_of_cpu(gpu.host, gpu.problem)
            self._unusable.add(gpu)
            # A node may hold an old card beside good ones.
            if len(self._unusable) >= sum(node.get("GPU", 0) for node in live_nodes()):
                self.slots = self.slots.without_gpus(self._nodes)
        assignment = None if self.is_over else self.dispatcher.assign(worker, gpu, worker in self.spares)
        if assignment:
            self.handles[worker].assign.remote(assignment)
        return assignment is not None

    def keeps(self, worker: str) -> bool:
        """Return whether a worker whose trial has ended stays, which spares Tune a new trial of its own.

        With too many requests it goes, so that Tune gives it to one that waits for a node.
        """
        if self.is_over or self.lacking(worker in self.spares) < 0:
            return False
        self.handles[worker].release.remote()
        return True

    def look_around(self) -> None:
        """Every few seconds, see what nodes the cluster has and whether the search is still ours."""
        if time.monotonic() < self._next_look:
            return
        self._coordinator.check_lock()
        self._nodes = live_nodes()
        lack = self.slots.lack(self._nodes)
        if lack and self._had_room:
            logger.warning("%s", lack)
        self._had_room = not lack
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Linked:
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link


class _Searcher(_Linked, Searcher):
    def suggest(self, trial_id: str) -> Any:
        if self._link.is_over:
            return self.FINISHED
        is_spare = self._link.lacking(is_spare=False) <= 0  # the GPUs' workers get their cores first
        if is_spare and self._link.lacking(is_spare=True) <= 0:
            return None  # Tune asks again later
        self._link.requests[trial_id] = None
        if is_spare:
            self._link.spares.add(trial_id)
        slots = self._link.slots
        if slots.workers > 1:  # Ray Train asks for the cores and GPUs, and Tune refuses an empty request.
            return {"request": trial_id, "resources": {"memory": mark_of(trial_id)}}
        return {"request": trial_id, "resources": {"CPU": slots.cpus, "GPU": 0 if is_spare else slots.gpus}}

    def on_trial_complete(self, *arguments: Any, **options: Any) -> None:
        """The scheduler has told the dispatcher already."""


class _Scheduler(_Linked, FIFOScheduler):
    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._link.requests[trial.trial_id] = trial

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        """A freed worker goes to the newest request. An older one would give up its own, half started."""
        waiting = (x for x in reversed(self._link.requests.values()) if x and x.status == TuneTrial.PENDING)
        # Tune asks Ray for this one first, and a spare worker could take the last core beside a GPU.
        return min(waiting, key=lambda trial: trial.trial_id in self._link.spares, default=None)

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        with self._link.guarded():
            if "greeting" in result:
                goes_on = not self._link.error and self._link.answer(trial.trial_id, result["greeting"])
            else:
                rulings = (self._link.dispatcher.report(trial.trial_id, each) for each in result["updates"])
                goes_on = not self._link.error and (all(rulings) or self._link.keeps(trial.trial_id))
            if goes_on:
                return self.CONTINUE
        self._link.forget(trial)
        return self.STOP


class _Watcher(_Linked, tune.Callback):
    _stepped = 0.0

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        with self._link.guarded():
            if not self._link.is_over:
                had_started = trial.trial_id in self._link.handles
                self._link.dispatcher.died(trial.trial_id, _cause(trial), had_started)
        self._link.forget(trial)

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        took = time.monotonic() - self._stepped
        self._stepped += took
        with self._link.guarded():
            for worker in self._link.dispatcher.end_hung(took if took > _SLOW_STEP_SECONDS else 0):
                ray.kill(self._link.handles[worker])
            self._link.look_around()


class _WhenOver(_Linked, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._link.is_over


def _cause(trial: TuneTrial) -> str:
    # Trial.get_error reads a copy of this file that Tune has yet to make.
    lines = Path(trial.error_file).read_text().splitlines() if trial.error_file else []
    raised = [number for number, line in enumerate(lines) if re.match(r"[\w.]+(Error|Exception): ", line)]
    return " ".join(" ".join(lines[max(raised, default=1) :]).split())  # line 0 is a heading


def run_trials(coordinator: Coordinator, workload: Workload, driver: Driver, slots: Slots) -> None:
    """Run what the coordinator has left. Raise KeyboardInterrupt if a signal stops that."""
    trainable: Any = tune.with_parameters(ShiftuneTrial, workload=workload, driver=driver, slots=slots)
    with (
        tempfile.TemporaryDirectory(prefix="shiftune-", ignore_cleanup_errors=True) as scratch,
        exported(_TUNE_ENVIRONMENT),
        redirect_stdout(sys.stderr),
        catching_signals() as stop,
        ExitStack() as stack,
    ):
        tunes = logging.getLogger("ray.tune")
        stack.callback(tunes.setLevel, tunes.level)
        tunes.setLevel(logging.CRITICAL)  # It would call each worker that dies a failed trial.
        link = _Link(coordinator, slots, stop)
        stack.callback(link.forget_all)
        tune.Tuner(
            tune.with_resources(trainable, lambda config: tune.PlacementGroupFactory([config["resources"]])),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(link),
                scheduler=_Scheduler(link),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                stop=_WhenOver(link),
                callbacks=[_Watcher(link)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if link.error:
        raise link.error
    if stop.is_set():
        raise KeyboardInterrupt
