"""The protocol of a trial: a learner takes a config and prepared data, yields reports, and has a model.

What only some learners can do is a small protocol of its own, which a caller asks for with `isinstance`.
"""

import math
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import torch

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Setting, declared
from shiftune_models.data.pictures import Picture
from shiftune_models.errors import InputError
from shiftune_models.inference.model import Model
from shiftune_models.methods import METHODS
from shiftune_models.nets.runtime import using_threads
from shiftune_models.training.preparation import PreparedData

REPORTS = 20  # in a run, at most


@dataclass(frozen=True)
class Report:
    step: int
    curves: dict[str, float]  # losses and measures, averaged since the last report; alpha and lr at its end

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.curves.values()))


Reports = Generator[Report, None, None]


class Learner(ABC):
    """A learner runs one resolved config, for a trial and for production alike."""

    name: ClassVar[str]

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        self.config = config
        self.task = prepared.domains.labelled.task
        self.prepared = prepared
        self.open_array = open_array
        self.device = device
        self.steps_done = 0
        Learner.check(config, prepared, open_array)

    @classmethod
    def settings(
        cls, method: Any, model: ModelConfig | None, optimizer: str | None, tuned: bool
    ) -> dict[str, Setting]:
        """Return the method's own settings, and any that this learner's methods share."""
        return declared(method.Settings)

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        """Refuse a config that it could not run. A search asks this before any trial."""
        task = prepared.domains.labelled.task.name
        if not METHODS.find(config.method).suits(task):
            raise InputError(f"The method {config.method} cannot do {task}. Choose another.")

    @property
    def last_step(self) -> int:
        return self.config.train.selected_step or self.config.train.steps

    @abstractmethod
    def run(self) -> Reports:
        """Learn up to `last_step`, and make the final report there. Closing the generator stops it."""

    @property
    @abstractmethod
    def model(self) -> Model:
        """Return the model with its current weights."""


class Stopped(BaseException):
    """This ends a trial's own loop. It is no `Exception`, so that the loop's handlers let it pass."""


class OwnLoop(Learner):
    """This learner owns its loop. The loop runs in a thread, and waits while its report is looked at."""

    @abstractmethod
    def train(self, report: Callable[[Report], None]) -> None:
        """Learn up to `last_step`, calling `report` on the way. That raises `Stopped` to end the trial."""

    def run(self) -> Reports:
        events = queue.SimpleQueue[Report | BaseException | None]()  # None means that `train` has returned
        goes_on = queue.SimpleQueue[bool]()
        final = Report(self.last_step, {})

        def report(made: Report) -> None:
            nonlocal final
            if made.step >= self.last_step:  # It is held back, since `train` may still change the weights.
                final = Report(self.last_step, made.curves)
                return
            events.put(made)
            if not goes_on.get():
                goes_on.put(False)  # for any later report
                raise Stopped

        def train() -> None:
            try:
                with using_threads(self.config.train.threads):
                    self.train(report)
                events.put(None)
            except BaseException as error:
                events.put(error)

        thread = threading.Thread(target=train, daemon=True)
        thread.start()
        try:
            for event in iter(events.get, None):
                if isinstance(event, BaseException):
                    raise event
                self.steps_done = event.step
                yield event
                goes_on.put(True)
        finally:
            goes_on.put(False)
            thread.join()
        self.steps_done = final.step
        yield final


@runtime_checkable
class Resumable(Protocol):
    steps_done: int

    def checkpoint(self) -> bytes:
        """Return everything that is needed to go on exactly from here."""

    def restore(self, checkpoint: bytes) -> None: ...


@runtime_checkable
class Rewindable(Protocol):
    """Such a learner is judged by its best step. Any other is judged by the weights that it ends with."""

    def snapshot(self) -> bytes: ...

    def rewound(self, snapshot: bytes) -> AbstractContextManager[None]:
        """Give the model the snapshot's weights for the length of a `with` block."""


@runtime_checkable
class Illustrated(Protocol):
    def pictures(self) -> dict[str, Picture]: ...


@runtime_checkable
class Probed(Protocol):
    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        """Return about `rows` samples of each domain as the domain classifier sees them, if there is one."""


@runtime_checkable
class CrossFitted(Protocol):
    """Such a learner trains on target labels, and calibrates its model by them."""

    def out_of_fold(self) -> Array:
        """Return for each labelled sample the output of a model that has not seen its label."""


@runtime_checkable
class Combining(Protocol):
    """Such a learner is made of other trials, whose finished models spare it from training them again."""

    def combine(self, stored: Callable[[int], tuple[str, bytes]]) -> None:
        """Take the models. `stored` gives the name and the weights of one, by its trial's number."""
