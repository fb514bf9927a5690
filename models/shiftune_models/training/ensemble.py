"""Training an ensemble: each member in turn, as its own trial was."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import safetensors.numpy
import torch

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.errors import InputError
from shiftune_models.inference.ensemble import EnsembleModel
from shiftune_models.training.learner import Learner, Report
from shiftune_models.training.preparation import PreparedData


class EnsembleLearner(Learner):
    name = "ensemble"

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        from shiftune_models.training.resolution import start_learner  # which holds this class

        super().__init__(config, prepared, open_array, device)
        self.check(config, prepared, open_array)
        self._task, self._trained = prepared.domains.labelled.task, 0
        self._learners = [start_learner(config.of(x), prepared, open_array, device) for x in config.members]
        pairs = zip(config.members, self._learners, strict=True)
        self.config = replace(config, members=tuple(replace(x, params=own.config.params) for x, own in pairs))

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        if not config.members:
            raise InputError(
                "An ensemble is made by a search, from its trials. Leave it out of `method`, and set "
                "selection.ensemble: true."
            )

    @property
    def model(self) -> EnsembleModel:
        return EnsembleModel(self.config, self._task, [learner.model for learner in self._learners])

    def run(self) -> Iterator[Report]:
        """A report for each member, at an equal share of the steps."""
        last = self.config.train.selected_step or self.config.train.steps
        for learner in self._learners[self._trained :]:
            reports = list(learner.run())
            self._trained += 1
            self.steps_done = last * self._trained // len(self._learners)
            yield Report(self.steps_done, next((x for x in reports if not x.finite), reports[-1]).curves)

    def checkpoint(self) -> bytes:
        states = {str(n): np.frombuffer(x.checkpoint(), np.uint8) for n, x in enumerate(self._learners)}
        return safetensors.numpy.save(states | {"progress": np.array([self._trained, self.steps_done])})

    def restore(self, checkpoint: bytes) -> None:
        states = safetensors.numpy.load(checkpoint)
        for number, learner in enumerate(self._learners):
            learner.restore(states[str(number)].tobytes())
        self._trained, self.steps_done = states["progress"].tolist()
