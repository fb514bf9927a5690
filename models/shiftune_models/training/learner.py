"""What a learner is: a config and prepared data in, reports and a model out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Setting, declared
from shiftune_models.data.pictures import Picture
from shiftune_models.inference.model import Model
from shiftune_models.training.preparation import PreparedData

REPORTS = 20  # in a run, at most


@dataclass(frozen=True)
class Report:
    step: int
    curves: dict[str, float]  # losses and measures, averaged since the last report; alpha and lr at its end

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.curves.values()))


class Learner(ABC):
    """One run of one resolved config. Trials and production both iterate it."""

    name: ClassVar[str]

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        """A subclass takes the data that it needs."""
        self.config, self.device, self.steps_done = config, device, 0

    @classmethod
    def settings(
        cls, method: Any, model: ModelConfig | None, optimizer: str | None, tuned: bool
    ) -> dict[str, Setting]:
        """The method's own, and any that this learner's methods share."""
        return declared(method.Settings)

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        """Before any trial, refuse a config that it could not run."""
        return

    @abstractmethod
    def run(self) -> Iterator[Report]:
        """Learn up to the config's selected step, or else its last. The final report is at that step."""

    @property
    @abstractmethod
    def model(self) -> Model:
        """As it is now."""

    @abstractmethod
    def checkpoint(self) -> bytes:
        """Everything needed to go on exactly from here."""

    @abstractmethod
    def restore(self, checkpoint: bytes) -> None: ...

    def snapshot(self) -> bytes:
        """Enough for `rewound`."""
        return self.checkpoint()

    def load_snapshot(self, snapshot: bytes) -> None:
        self.restore(snapshot)

    @contextmanager
    def rewound(self, snapshot: bytes) -> Iterator[None]:
        """For a look at an earlier step."""
        current = self.snapshot()
        self.load_snapshot(snapshot)
        try:
            yield
        finally:
            self.load_snapshot(current)

    def pictures(self) -> dict[str, Picture]:
        return {}

    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        """About `rows` samples a domain as its domain classifier sees them, if it has one."""
        return None
