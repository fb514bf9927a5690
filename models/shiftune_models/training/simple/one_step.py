"""What the learners share that fit their model at once."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import take
from shiftune_models.errors import InputError
from shiftune_models.inference.model import Model
from shiftune_models.methods import METHODS
from shiftune_models.tasks.strata import keeping_shares, or_ones, round_robin
from shiftune_models.training.learner import Learner, Report
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.sources import row_weights

MOST_GUESSED_ROWS = 10_000  # of the target
_LOSS_ROWS = 1000
_TARGET_LABELS_SHARE = 0.25  # of the source's weight, at least


class OneStepLearner(Learner):
    _model: Model

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        super().__init__(config, prepared, open_array, device)
        self.check(config, prepared, open_array)
        self._prepared, self._domains, self._open_array = prepared, prepared.domains, open_array
        self._method, self._task = METHODS.find(config.method), prepared.domains.labelled.task
        self._settings: Any = take(self._method.Settings, config.params)
        self._model = self._blind()

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        task, allowed = prepared.domains.labelled.task, METHODS.find(config.method).tasks
        if allowed and task.name not in allowed:
            raise InputError(f"The method {config.method} cannot do {task.name}. Choose another.")

    @abstractmethod
    def _blind(self) -> Model:
        """Before it has learnt."""

    @abstractmethod
    def _fit(self) -> Model: ...

    @property
    def model(self) -> Model:
        return self._model

    def run(self) -> Iterator[Report]:
        from sklearn.exceptions import ConvergenceWarning  # slow, and loads what the limit has to reach

        if self.steps_done:
            return
        with (
            threadpool_limits(self.config.train.threads),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # separable classes
        ):
            self._model = self._fit()
        self.steps_done = self.config.train.selected_step or self.config.train.steps
        source = self._domains.labelled
        rows = source.training_rows[:_LOSS_ROWS]
        found = self._model.infer(self._open_array(source.digest)[rows], from_source=True).probabilities
        losses = self._task.log_losses(found, source.labels[rows])
        loss = np.average(losses, weights=or_ones(source.weights, source.labels)[rows])
        yield Report(self.steps_done, {"label_loss": float(loss)})

    def snapshot(self) -> bytes:  # goes once the engine has moved
        return b""

    def rewound(self, snapshot: bytes) -> Any:
        return __import__("contextlib").nullcontext()

    def pictures(self) -> dict[str, Any]:
        return {}

    def checkpoint(self) -> bytes:
        return self._model.weights() + bytes([bool(self.steps_done)])

    def restore(self, checkpoint: bytes) -> None:
        self._model = type(self._model).load(self.config, self._task, checkpoint[:-1], self.device)
        self.steps_done = checkpoint[-1] * (self.config.train.selected_step or self.config.train.steps)

    def _source_rows(self, most: int) -> tuple[Array, Array, Array]:
        """Up to `most`, the weights that give them the source's shares, and those to learn with."""
        source = self._domains.labelled
        rows = source.training_rows
        # Past the limit, common classes give up rows first, and their weights make up for that.
        rows = np.sort(rows[round_robin(source.strata[rows])[:most]])
        strata = source.strata[rows]
        counted = self._task.shares(source.labels[source.training_rows])
        natural = (counted / self._task.shares(source.labels[rows]).clip(1e-12))[strata]
        weights = natural
        own = row_weights(self.config.model, self._domains, self._open_array, self._settings.sources)
        if own is not None:
            weights = natural * own[rows]
            # The target is not weighted, so weights that favour a stratum must not look like a shift.
            natural = natural * keeping_shares(own, source.strata)[rows]
        if self._settings.sampling == "balanced":
            weights = weights / source.shares[strata]
        return rows, natural, weights / weights.mean()

    def _labelled_target(self, source_count: int) -> tuple[Array, Array, Array] | None:
        """Its samples, labels and weights."""
        if not (few := self._domains.target_train):
            return None
        given = few.training_rows
        weight = max(_TARGET_LABELS_SHARE * source_count / len(given), 1)
        own = or_ones(few.weights, few.labels)[given]
        return self._open_array(few.digest)[given], few.labels[given], weight * own / own.mean()
