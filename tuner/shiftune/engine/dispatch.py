"""Giving trials to workers as they come up, and what follows when a worker dies or hangs.

A config is chosen only once its worker runs. So workers can be asked for long before their nodes exist,
and the sampler still knows every trial that has ended by then.

Where workers hold GPUs, the cores that they leave get *spare* workers, for the trials that use no GPU.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.gpus import Gpu, GpuHealth
from shiftune.engine.messages import Assignment, Update, checkpoint_name
from shiftune.engine.trial_queue import uses_gpu
from shiftune.records import Trial
from shiftune.specs.values import seconds
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)

_MOST_BAD_GPUS = 8  # with none that works, where an autoscaler would add more for ever
_MOST_DEATHS = 3  # in a row, without getting any further
_HANG_DEATHS = 2  # that a hang on a GPU counts as: each costs a whole report_timeout
_MOST_DOUBTED = 3  # trials that die for good, with none ending otherwise between them
_MOST_IDLE_SECONDS = 20 * 60  # on bad GPUs alone, for a node with a good one to come
_MOST_FALSE_STARTS = 5  # beyond one for each worker, which a lost node may take with it


@dataclass
class _Running:
    trial: Trial
    gpu: Gpu | None
    is_spare: bool
    heard: float = field(default_factory=time.monotonic)


class Dispatcher:
    """Workers go by the ids of Tune's trials. One of ours may take several of those."""

    def __init__(
        self,
        coordinator: Coordinator,
        capacity: Callable[[int], int],
        spare: Callable[[int, int], int] = lambda workers, idle: 0,
    ) -> None:
        """`capacity` gives how many workers fit, and `spare` how many spare ones fit beside so many."""
        self._coordinator = coordinator
        self._storage = coordinator.storage
        self._capacity = capacity
        self._spare = spare
        self._running: dict[str, _Running] = {}
        self._orphans: list[Trial] = []  # started, and waiting for a worker
        self._furthest: Counter[int] = Counter()
        self._deaths: Counter[int] = Counter()
        self._checkpointed: set[int] = set()
        self._relayed: set[int] = set()  # whose worker could not reach the storage, and the next may not
        self._false_starts = 0
        self._health = GpuHealth()
        self._idle: set[str] = set()  # they hold a retired GPU, or Ray would give it to the next worker
        self._excused: set[int] = set()  # trials whose deaths have been put down to a GPU
        # Those that died for good on a GPU, and why. They fail once another trial shows that GPUs work.
        self._doubted: list[tuple[Trial, str]] = []
        self._last_busy = time.monotonic()
        self._count_startable()

    @property
    def work(self) -> int:
        """Return how many trials run, or could."""
        return len(self._running) + self._waiting().total()

    def wanted_workers(self, is_spare: bool = False) -> int:
        room = self._spare_room()
        if is_spare:
            return min(self._spare_work(), room)
        waiting = self._waiting()
        return self._workers_for(waiting[True] if room else waiting.total())

    def _waiting(self) -> Counter[bool]:
        """Count the trials that could start or go on, by whether they may use a GPU."""
        orphans = Counter(uses_gpu(trial.method) for trial in self._orphans)
        return orphans if self._coordinator.queue.out_of_time else orphans + self._startable

    def _workers_for(self, waiting: int) -> int:
        """Return at least one while there is work, since nodes that are gone may come back."""
        idle = len(self._idle)
        busy = sum(not running.is_spare for running in self._running.values())
        return min(busy + waiting + idle, max(self._capacity(idle), idle + 1))

    def _spare_room(self) -> int:
        """Return how many spare workers fit. Without any, the others run every trial."""
        return self._spare(self._workers_for(self._waiting()[True]), len(self._idle))

    def _spare_work(self) -> int:
        return sum(running.is_spare for running in self._running.values()) + self._waiting()[False]

    def admits(self, worker: str, gpu: Gpu | None) -> bool:
        """Return whether it may run trials. If not, it idles, and asks again."""
        self._idle.discard(worker)
        if gpu is None or self._health.admits(gpu):
            return True
        self._idle.add(worker)
        idle = len(self._idle)
        has_tried_all = len(self._health.retired) >= _MOST_BAD_GPUS or self._capacity(idle) <= idle
        has_waited = not self._running and time.monotonic() - self._last_busy > _MOST_IDLE_SECONDS
        if has_waited or (has_tried_all and not self._health.has_any):
            raise _no_gpu(gpu, self._health.retired[gpu])
        return False

    def assign(self, worker: str, gpu: Gpu | None = None, is_spare: bool = False) -> Assignment | None:
        self._false_starts = 0
        room = self._spare_room()
        on_gpu = not is_spare if is_spare or room else None
        trial = self._take(on_gpu)
        # The sampler may choose a method that uses no GPU, which then goes to a free core.
        while trial and on_gpu and not uses_gpu(trial.method) and self._spare_work() < room:
            self._orphans.append(trial)
            trial = self._take(on_gpu)
        if trial is None:
            return None
        self._running[worker] = _Running(trial, gpu, is_spare)
        config = self._coordinator.config(trial).ending_at(None)
        resumes = trial.number in self._checkpointed
        relayed = self._storage.read(checkpoint_name(trial.number)) if trial.number in self._relayed else None
        shared = self._storage if self._storage.is_shared else None
        every = seconds(self._coordinator.plan.spec.search.checkpoint_every)
        return Assignment(trial.number, config, every, resumes, relayed, shared)

    def _take(self, on_gpu: bool | None) -> Trial | None:
        for place, orphan in enumerate(self._orphans):
            if on_gpu in (None, uses_gpu(orphan.method)):
                return self._orphans.pop(place)
        trial = self._coordinator.start_next(on_gpu)
        self._count_startable()
        return trial

    def report(self, worker: str, update: Update) -> bool:
        """Return whether the worker goes on with its trial."""
        running = self._running.get(worker)
        if running is None:
            return False
        trial = running.trial
        if update.step > self._furthest[trial.number]:
            self._furthest[trial.number] = update.step
            self._deaths[trial.number] = 0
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
            if not running.is_spare:
                self._fail_doubted()
            self._release(worker)
        running.heard = self._last_busy = time.monotonic()
        return goes_on

    def died(self, worker: str, cause: str, had_started: bool) -> None:
        self._idle.discard(worker)
        if worker in self._running:
            self._lose(worker, cause, f"Its worker died {_MOST_DEATHS} times: {cause}", 1)
        elif not had_started and not self._running:  # otherwise it is one bad device among good ones
            self._false_starts += 1
            if self._false_starts > _MOST_FALSE_STARTS + self.wanted_workers() + self.wanted_workers(True):
                raise ShiftuneError(f"Workers die before they start a trial: {cause}")

    def _lose(self, worker: str, cause: str, reason: str, deaths: int) -> None:
        """Count `deaths` against the worker's trial. If that is given up, it fails with `reason`."""
        trial, gpu = self._running[worker].trial, self._running[worker].gpu
        self._deaths[trial.number] += deaths
        self._last_busy = time.monotonic()
        if gpu and self._blames(gpu, trial, cause) and trial.number not in self._excused:
            self._excused.add(trial.number)
            self._deaths[trial.number] = 0
        if self._deaths[trial.number] < _MOST_DEATHS:
            logger.warning("The worker of trial %d died. The trial goes on with another.", trial.number)
            self._orphans.append(self._running.pop(worker).trial)
            return
        self._health.acquit(trial.number)
        if gpu:
            self._doubted.append((trial, reason))
            if len(self._doubted) >= _MOST_DOUBTED:
                raise _no_gpu(gpu, f"Every trial dies on it: {cause}")
        else:
            self._coordinator.end(trial, "failed", reason)
        self._release(worker)

    def _fail_doubted(self) -> None:
        while self._doubted:
            trial, reason = self._doubted.pop(0)
            self._coordinator.end(trial, "failed", reason)

    def _blames(self, gpu: Gpu, trial: Trial, cause: str) -> bool:
        share = self._coordinator.plan.spec.resources.gpus_per_trial or 1
        idle = len(self._health.retired.keys() | {gpu}) * int(1 / share + 1e-9)
        return self._health.strike(gpu, trial.number, cause, has_other=self._capacity(idle) > idle)

    def end_hung(self, waited: float) -> list[str]:
        """Return the workers to kill. For the last `waited` seconds the driver itself was not listening."""
        limit = self._coordinator.plan.spec.search.report_timeout
        for running in self._running.values():
            running.heard += waited
        hung = [key for key, x in self._running.items() if time.monotonic() - x.heard > seconds(limit)]
        for worker in hung:
            reason = f"It timed out: no report came for {limit} (search.report_timeout)."
            self._lose(worker, reason, reason, _HANG_DEATHS if self._running[worker].gpu else _MOST_DEATHS)
        return hung

    def _release(self, worker: str) -> None:
        number = self._running.pop(worker).trial.number
        if number in self._checkpointed:
            self._storage.delete(checkpoint_name(number))
        self._count_startable()
        if self._doubted and not self.work:
            self._fail_doubted()
            self._count_startable()

    def _count_startable(self) -> None:
        queue = self._coordinator.queue
        self._startable = Counter(map(queue.may_use_gpu, queue.startable(self._coordinator.trials)))


def _no_gpu(gpu: Gpu, reason: str) -> ShiftuneError:
    return ShiftuneError(
        f"No GPU is left that works. {gpu}: {reason} Mend it and run the same command, or set "
        "resources.gpus_per_trial: 0."
    )
