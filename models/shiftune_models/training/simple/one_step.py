"""What the learners share that fit their model at once."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import take
from shiftune_models.inference.model import Model
from shiftune_models.methods import METHODS
from shiftune_models.tasks.strata import keeping_shares, or_ones
from shiftune_models.training.learner import Learner, Report, Reports
from shiftune_models.training.preparation import PreparedData, spread_rows
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.sources import row_weights

MOST_GUESSED_ROWS = 10_000  # of the target
_LOSS_ROWS = 1000
_TARGET_LABELS_SHARE = 0.25  # of the source's weight, at least


class OneStepLearner(Learner):
    model_type: ClassVar[type[Model]]
    _model: Model  # once it is fitted

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        self.check(config, prepared, open_array)
        super().__init__(config, prepared, open_array, device)
        self._method = METHODS.find(config.method)
        self._settings: Any = take(self._method.Settings, config.params)

    @abstractmethod
    def _fit(self) -> Model: ...

    @property
    def model(self) -> Model:
        return self._model

    def run(self) -> Reports:
        from sklearn.exceptions import ConvergenceWarning  # The limit reaches only libraries that are loaded.

        if self.steps_done:
            return
        with (
            threadpool_limits(self.config.train.threads),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # separable classes
        ):
            self._model = self._fit()
        self.steps_done = self.last_step
        source = self.prepared.domains.labelled
        rows = source.training_rows[:_LOSS_ROWS]
        found = self._model.infer(self.open_array(source.digest)[rows], from_source=True).outputs
        losses = self.task.metrics.losses(found, source.labels[rows])
        loss = np.average(losses, weights=or_ones(source.weights, source.labels)[rows])
        yield Report(self.steps_done, {"label_loss": float(loss)})

    def checkpoint(self) -> bytes:
        """The last byte says whether it is fitted."""
        return self._model.weights() + b"\1" if self.steps_done else b"\0"

    def restore(self, checkpoint: bytes) -> None:
        if checkpoint[-1]:
            self._model = self.model_type.load(self.config, self.task, checkpoint[:-1], self.device)
        self.steps_done = checkpoint[-1] * self.last_step

    def _source_rows(self, most: int) -> tuple[Array, Array, Array]:
        """Return up to `most` rows, weights that give them the source's shares, and weights to learn with."""
        source = self.prepared.domains.labelled
        # Past the limit, common classes give up rows first, and their weights make up for that.
        rows = np.sort(spread_rows(source, most))
        strata = source.strata[rows]
        counted = self.task.labels.shares(source.labels[source.training_rows])
        natural = (counted / self.task.labels.shares(source.labels[rows]).clip(1e-12))[strata]
        weights = natural
        own = row_weights(self.config.model, self.prepared.domains, self.open_array, self._settings.sources)
        if own is not None:
            weights = natural * own[rows]
            # The target is not weighted, so weights that favour a stratum must not look like a shift.
            natural = natural * keeping_shares(own, source.strata)[rows]
        if self._settings.sampling == "balanced":
            weights = weights / source.shares[strata]
        return rows, natural, weights / weights.mean()

    def _labelled_target(self, source_count: int) -> Rows | None:
        few = self.prepared.domains.target_train
        if not few:
            return None
        given = few.training_rows
        weight = max(_TARGET_LABELS_SHARE * source_count / len(given), 1)
        own = or_ones(few.weights, few.labels)[given]
        return Rows(self.open_array(few.digest)[given], few.labels[given], weight * own / own.mean())
