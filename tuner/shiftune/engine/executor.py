"""Where a search's work runs. This is all that differs between a search on Ray and one in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, TypeVar

import torch
from threadpoolctl import threadpool_limits

from shiftune.engine.backbones import Machine
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.messages import Update
from shiftune.engine.plan import Plan
from shiftune.engine.trial_run import TrialRun, failure
from shiftune.engine.workload import Workload
from shiftune.records import Trial
from shiftune.specs.spec import Spec
from shiftune.system.signals import catching_signals
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.runtime import placed
from shiftune_models.training.features import encode_rows
from shiftune_models.training.preparation import PreparedData

T = TypeVar("T")


class Executor(ABC):
    def __init__(self, spec: Spec, store: ArrayStore, stack: ExitStack) -> None:
        """Whatever it starts ends with `stack`."""
        self.spec = spec
        self.store = store
        self.stack = stack
        self.machine = Machine()  # which decides the backbones that a search can afford
        self.note: Callable[[str], None] = lambda line: None  # tells the user what takes long

    def suited_to(self, plan: Plan) -> "Executor":
        """Return the executor for the rest of the search, now that its size is known."""
        return self

    @abstractmethod
    def start(self, most: int | None) -> int:
        """Get ready, or refuse what cannot be had. Return how many trials may run at once, up to `most`."""

    @property
    @abstractmethod
    def has_gpu(self) -> bool: ...

    @abstractmethod
    def encode(self, prepared: PreparedData, model: ModelConfig, digest: str, rows: Array) -> Iterable[Array]:
        """Yield a backbone's features of each of these rows of the samples at `digest`."""

    @abstractmethod
    def map(self, what: str, work: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[T]:
        """Return `work(*call, open_array, device)` for each call. `what` names the work in an error."""

    @abstractmethod
    def run_trials(self, coordinator: Coordinator, workload: Workload) -> None:
        """Run the trials that the coordinator has left."""


class InProcess(Executor):
    """It runs one trial after another, and starts nothing."""

    def __init__(self, spec: Spec, store: ArrayStore, stack: ExitStack) -> None:
        super().__init__(spec, store, stack)
        if spec.resources.workers_per_trial > 1:
            raise InputError("resources.workers_per_trial above 1 needs a search on Ray.")

    @cached_property
    def device(self) -> torch.device:
        return choose_device("cpu" if self.spec.resources.gpus_per_trial == 0 else None)

    def start(self, most: int | None) -> int:
        return 1

    @property
    def has_gpu(self) -> bool:
        return self.device.type != "cpu"

    def encode(self, prepared: PreparedData, model: ModelConfig, digest: str, rows: Array) -> Iterable[Array]:
        encoder = build_encoder(model, self.store.open(prepared.weights_of(model)).tobytes())
        return encode_rows(placed(encoder, self.device), self.store.open(digest), rows)

    def map(self, what: str, work: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[T]:
        return [work(*call, self.store.open, self.device) for call in calls]

    def run_trials(self, coordinator: Coordinator, workload: Workload) -> None:
        for trial in iter(coordinator.start_next, None):
            self._run(trial, coordinator, workload)

    def _run(self, trial: Trial, coordinator: Coordinator, workload: Workload) -> None:
        with closing(self._updates(coordinator.config(trial), workload)) as updates:
            while coordinator.report(trial, next(updates)):
                pass

    def _updates(self, config: Config, workload: Workload) -> Generator[Update, None, None]:
        try:
            with closing(TrialRun(config, workload, self.store.open, self.device)) as run:
                while True:
                    yield run.advance()
        except Exception as error:  # One trial's failure does not end the search.
            yield failure(error)


class InDriver(InProcess):
    """It runs a light search on the CPU. A signal ends that between two trials, since each is short."""

    device = torch.device("cpu")

    def run_trials(self, coordinator: Coordinator, workload: Workload) -> None:
        with catching_signals() as stop, threadpool_limits(1):  # A worker has one thread too.
            for trial in iter(coordinator.start_next, None):
                self._run(trial, coordinator, workload)
                if stop.is_set():
                    break
        if stop.is_set():
            raise KeyboardInterrupt
