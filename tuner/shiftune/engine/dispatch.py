"""Giving trials to workers as they come up, and what follows when a worker dies or hangs.

A config is chosen only once its worker runs. So workers can be asked for long before their nodes exist,
and the sampler still knows every trial that has ended by then.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.gpus import Gpu, GpuHealth
from shiftune.engine.messages import Assignment, Update, checkpoint_name
from shiftune.records import Trial
from shiftune.specs.values import seconds
from shiftune.state.storage import Storage
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)

_MOST_BAD_GPUS = 8  # with none that works, where an autoscaler would add more for ever
_MOST_DEATHS = 3  # in a row, without getting any further
_MOST_FALSE_STARTS = 5  # beyond one for each worker, which a lost node may take with it


@dataclass
class _Running:
    trial: Trial
    gpu: Gpu | None
    heard: float = field(default_factory=time.monotonic)


class Dispatcher:
    """Workers go by the ids of Tune's trials. One of ours may take several of those."""

    def __init__(self, coordinator: Coordinator, storage: Storage, capacity: Callable[[int], int]) -> None:
        """`capacity` gives how many workers fit, when so many of them are idle."""
        self._coordinator, self._storage, self._capacity = coordinator, storage, capacity
        self._running: dict[str, _Running] = {}
        self._orphans: list[Trial] = []
        self._furthest: Counter[int] = Counter()
        self._deaths: Counter[int] = Counter()
        self._checkpointed: set[int] = set()
        self._relayed: set[int] = set()  # whose worker could not reach the storage, and the next may not
        self._false_starts = 0
        self._health = GpuHealth()
        self._idle: set[str] = set()  # they hold a retired GPU, or Ray would give it to the next worker
        self._excused: set[int] = set()  # trials whose deaths have been put down to a GPU
        self._count_startable()

    @property
    def work(self) -> int:
        """How many trials run, or could."""
        startable = 0 if self._coordinator.queue.out_of_time else self._startable
        return len(self._running) + len(self._orphans) + startable

    def wanted_workers(self) -> int:
        """At least one while there is work: nodes that are gone may come back."""
        return min(self.work + len(self._idle), max(self._capacity(len(self._idle)), len(self._idle) + 1))

    def admits(self, worker: str, gpu: Gpu | None) -> bool:
        """Whether it may run trials. If not, it idles, and asks again."""
        self._idle.discard(worker)
        if gpu is None or self._health.admits(gpu):
            return True
        self._idle.add(worker)
        idle = len(self._idle)
        is_hopeless = not self._health.any_works and len(self._health.retired) >= _MOST_BAD_GPUS
        if not self._running and (is_hopeless or self._capacity(idle) <= idle):
            raise ShiftuneError(
                f"No GPU is left that works. {gpu}: {self._health.retired[gpu]} Mend it and run the same "
                "command, or set resources.gpus_per_trial: 0."
            )
        return False

    def assign(self, worker: str, gpu: Gpu | None = None) -> Assignment | None:
        self._false_starts = 0
        trial = self._orphans.pop(0) if self._orphans else self._coordinator.start_next()
        self._count_startable()
        if trial is None:
            return None
        self._running[worker] = _Running(trial, gpu)
        config = self._coordinator.plan.config(trial).ending_at(None)
        resumes = trial.number in self._checkpointed
        relayed = self._storage.read(checkpoint_name(trial.number)) if trial.number in self._relayed else None
        shared = self._storage if self._storage.is_shared else None
        return Assignment(trial.number, config, trial.is_baseline, resumes, relayed, shared)

    def report(self, worker: str, update: Update) -> bool:
        """Whether the worker goes on with its trial."""
        if (running := self._running.get(worker)) is None:
            return False

        if update.trouble:
            raise ShiftuneError(update.trouble)
        trial = running.trial
        if update.step > self._furthest[trial.number]:
            self._furthest[trial.number], self._deaths[trial.number] = update.step, 0
            if running.gpu:
                self._health.progressed(running.gpu)
        goes_on = self._coordinator.report(trial, update)
        if goes_on and update.checkpoint:
            self._storage.write(checkpoint_name(trial.number), update.checkpoint)
            self._relayed.add(trial.number)
        if update.checkpointed:
            self._checkpointed.add(trial.number)
        update.outcome = update.checkpoint = None  # Tune keeps every worker's last report for good
        if not goes_on:
            self._release(worker)
        running.heard = time.monotonic()
        return goes_on

    def died(self, worker: str, cause: str, had_started: bool) -> None:
        self._idle.discard(worker)
        if not had_started:
            self._false_starts += 1
            if self._false_starts > _MOST_FALSE_STARTS + self.wanted_workers():
                raise ShiftuneError(f"Workers die before they start a trial: {cause}")
        elif running := self._running.get(worker):
            trial = running.trial
            self._deaths[trial.number] += 1
            if running.gpu and self._blames(running.gpu, trial, cause) and trial.number not in self._excused:
                self._excused.add(trial.number)
                self._deaths[trial.number] = 0
            if self._deaths[trial.number] < _MOST_DEATHS:
                logger.warning("The worker of trial %d died. The trial goes on with another.", trial.number)
                self._orphans.append(self._running.pop(worker).trial)
            else:
                self._health.acquit(trial.number)
                self._coordinator.end(trial, "failed", f"Its worker died {_MOST_DEATHS} times: {cause}")
                self._release(worker)

    def _blames(self, gpu: Gpu, trial: Trial, cause: str) -> bool:
        share = self._coordinator.plan.spec.resources.gpus_per_trial or 1
        idle = len(self._health.retired.keys() | {gpu}) * int(1 / share + 1e-9)
        return self._health.strike(gpu, trial.number, cause, has_other=self._capacity(idle) > idle)

    def end_hung(self, waited: float) -> list[str]:
        """The workers to kill. For the last `waited` seconds the driver itself was not listening."""
        limit = self._coordinator.plan.spec.search.report_timeout
        for running in self._running.values():
            running.heard += waited
        hung = [key for key, x in self._running.items() if time.monotonic() - x.heard > seconds(limit)]
        for worker in hung:
            reason = f"It timed out: no report came for {limit} (search.report_timeout)."
            self._coordinator.end(self._running[worker].trial, "failed", reason)
            self._release(worker)
        return hung

    def _release(self, worker: str) -> None:
        number = self._running.pop(worker).trial.number
        if number in self._checkpointed:
            self._storage.delete(checkpoint_name(number))
        self._count_startable()

    def _count_startable(self) -> None:
        self._startable = self._coordinator.queue.startable(self._coordinator.trials)
