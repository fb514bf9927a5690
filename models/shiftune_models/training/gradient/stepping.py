"""What the learners that take gradient steps share: reporting on them."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.methods.base import Method
from shiftune_models.nets import runtime
from shiftune_models.training.learner import REPORTS, Learner, Report, Reports
from shiftune_models.training.preparation import PreparedData


class Stepping(Learner):
    method: Method

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        super().__init__(config, prepared, open_array, device)
        self._random = runtime.RandomStream(config.train.seed, device)

    @abstractmethod
    def step(self) -> dict[str, Tensor]:
        """Make one update. Its losses and measures stay on the device, so the host never waits for it."""

    @abstractmethod
    def _lr(self, progress: float) -> float: ...

    def run(self) -> Reports:
        """Train to the last step, and report at each twentieth of the schedule."""
        ends = (math.ceil(self.config.train.steps * n / REPORTS) for n in range(1, REPORTS + 1))
        for end in (min(end, self.last_step) for end in ends):
            if end > self.steps_done:
                yield self._train_until(end)

    @runtime.without_tf32()
    @runtime.tuning_convolutions()
    def _train_until(self, end: int) -> Report:
        sums: dict[str, Tensor] = {}
        counts: Counter[str] = Counter()  # A loss may start between two reports.
        with runtime.using_threads(self.config.train.threads), self._random.active():
            while self.steps_done < end:
                for name, value in self.step().items():
                    sums[name] = sums.get(name, 0) + runtime.widened(value)
                    counts[name] += 1
        progress = (end - 1) / self.config.train.steps
        averages = {name: total.item() / counts[name] for name, total in sums.items()}
        return Report(end, averages | self.method.logged(progress) | {"lr": self._lr(progress)})

    @contextmanager
    def _looking(self, trained: nn.Module) -> Iterator[None]:
        """Nothing that is done in here changes the run."""
        trained.eval()
        try:
            with torch.no_grad(), runtime.RandomStream(0, self.device).active():
                yield
        finally:
            trained.train()
