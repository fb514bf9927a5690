"""A learner and a model that the product lacks, written as a contributor would.

They show that the seams hold: no other code has to change for them to be searched, shipped and exported.
"""

from dataclasses import dataclass

import safetensors.torch
import torch
from torch import nn

from shiftune_models.configuration.settings import Range, setting
from shiftune_models.data.batches import to_float
from shiftune_models.inference.model import Model
from shiftune_models.inference.models import MODELS
from shiftune_models.methods import METHODS
from shiftune_models.methods.base import Algorithm
from shiftune_models.nets.tracing import trace
from shiftune_models.tasks.base import Inference
from shiftune_models.training.learner import Learner, Report
from shiftune_models.training.resolution import LEARNERS


class LinearModel(Model):
    name = "linear"

    def __init__(self, task, shape, matrix):
        self.task, self.shape, self.matrix = task, shape, matrix

    @classmethod
    def load(cls, config, task, weights, device):
        return cls(task, config.model.trained_shape, safetensors.torch.load(weights)["matrix"])

    def weights(self):
        return safetensors.torch.save({"matrix": self.matrix.contiguous()})

    def _network(self):
        layer = nn.Linear(*self.matrix.shape[::-1], bias=False).requires_grad_(False)
        layer.weight.data = self.matrix
        return nn.Sequential(nn.Flatten(), layer)

    def infer(self, samples, from_source=False, keep_features=False):
        inputs = to_float(torch.tensor(samples)).flatten(1)
        return Inference(self.task.head.activate(inputs @ self.matrix.T).numpy(), inputs.numpy())

    def to_onnx(self, input_name):
        return trace(self._network(), self.task.head.activate, self.shape, input_name, "probabilities")


@dataclass(frozen=True)
class RidgeSettings:
    penalty: float = setting(0.01, search=Range(0.001, 1, log=True))


class Ridge(Algorithm):
    name, learner, Settings, baselines, needs_target = "ridge", "one_shot", RidgeSettings, ("ridge",), False


class OneShot(Learner):
    """It has no steps, no optimiser and no losses to report."""

    name = "one_shot"

    def __init__(self, config, prepared, open_array, device):
        super().__init__(config, prepared, open_array, device)
        self.data = prepared.domains.labelled
        self.inputs = to_float(torch.tensor(open_array(self.data.digest)[self.data.training_rows])).flatten(1)
        self.matrix = torch.zeros(self.data.task.head.width, self.inputs.shape[1])

    def run(self):
        if self.steps_done:
            return
        labels, matrix = torch.tensor(self.data.labels[self.data.training_rows]), self.matrix.requires_grad_()
        solver = torch.optim.LBFGS([matrix], line_search_fn="strong_wolfe")

        def objective():
            solver.zero_grad()
            loss = self.data.task.head.loss(self.inputs @ matrix.T, labels)
            (loss := loss + self.config.params["penalty"] * matrix.square().sum()).backward()
            return loss

        solver.step(objective)
        self.matrix, self.steps_done = (
            matrix.detach(),
            self.config.train.selected_step or self.config.train.steps,
        )
        yield Report(self.steps_done, {})

    @property
    def model(self):
        return LinearModel(self.data.task, self.config.model.trained_shape, self.matrix)

    def checkpoint(self):
        return safetensors.torch.save({"matrix": self.matrix, "steps": torch.tensor(self.steps_done)})

    def restore(self, checkpoint):
        state = safetensors.torch.load(checkpoint)
        self.matrix, self.steps_done = state["matrix"], int(state["steps"])


ENTRIES = [
    (MODELS, LinearModel),
    (LEARNERS, OneShot),
    (METHODS, Ridge),
]
