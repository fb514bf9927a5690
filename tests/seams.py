"""A kind of input, a task, a learner and a model that the product lacks, written as a contributor would.

They show that each seam holds: no other code has to change for them to be searched, shipped and exported.
"""

import math
import os
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn

from shiftune_models.configuration.recipe import recipe_with
from shiftune_models.configuration.settings import Choice, Range, setting
from shiftune_models.data.batches import to_float
from shiftune_models.data.samples import ArraySamples
from shiftune_models.inference.model import Model
from shiftune_models.inference.models import MODELS
from shiftune_models.inputs import KINDS
from shiftune_models.inputs.base import InputKind
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.methods import METHODS
from shiftune_models.methods.base import Algorithm
from shiftune_models.nets.backbone import NOT_SEARCHED, Backbone, Stages, dense
from shiftune_models.nets.tracing import trace
from shiftune_models.tasks import TASKS
from shiftune_models.tasks.base import Inference, Task
from shiftune_models.training.learner import Learner, Report
from shiftune_models.training.resolution import LEARNERS


def waves(count, seed, shifted=False):
    """Two channels in time. The label sets the first channel's amplitude."""
    random = np.random.default_rng(seed)
    labels = random.uniform(1, 3, count).round(4)
    x = random.normal(0.2 * shifted, 0.1, (count, 2, 6))
    x[:, 0] += (labels[:, None] - 2) * np.sin(np.arange(6))
    return x.astype(np.float32), labels


class SeriesArray(ArraySamples):
    kind = "series"


def _flat(shape, recipe):
    return Stages({"features": nn.Sequential(nn.Flatten(), dense(math.prod(shape), 16, recipe))})


class Series(InputKind):
    name, formats = "series", "an array of N x 2 x time"
    augmentations: ClassVar = {"jitter": lambda x: x + 0.01 * torch.randn_like(x)}
    backbones: ClassVar = {
        "flat": Backbone(
            _flat,
            100,
            recipe=recipe_with(
                augmentation={"default": "jitter", "allowed": Choice(("none", "jitter"))},
                input_norm=NOT_SEARCHED,
                dropout={"default": 0.0},
            ),
        )
    }

    def owns(self, model):
        return len(model.input_shape) == 2

    def read(self, found, data):
        is_own = isinstance(found, ArrayFile) and found.x.ndim == 3 and found.x.shape[1] == 2
        return SeriesArray(found, found.floats(found.x)) if is_own else None

    def contents(self, shape):
        return f"series of {shape[1]} steps"

    def autoencoder(self, shape, width):
        source, target = (nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width)) for _ in range(2))
        return source, target, nn.Sequential(nn.Linear(width, math.prod(shape)), nn.Unflatten(1, shape))

    def descriptors(self, source, target):
        return source.reshape(len(source), -1), target.reshape(len(target), -1)

    def as_image(self, sample):
        return sample[None]


@dataclass(frozen=True)
class Regression(Task):
    name = "regression"

    median: float
    variance: float

    @classmethod
    def fit(cls, typed, role):
        values = pd.to_numeric(pd.Series(typed.texts), errors="coerce")
        return cls(values.median(), values.var()) if values.notna().all() and (values % 1).any() else None

    def encode(self, typed, for_training=False):
        return np.array(typed.texts, np.float32)

    strata, width = ("low", "high"), 1

    def stratify(self, labels):
        return (labels > self.median).astype(int)

    def loss(self, logits, labels):
        return (self.activate(logits)[:, 0] - labels).square().mean() / self.variance

    def activate(self, logits):
        return logits + self.median

    def chance_loss(self, labels, balanced):
        return 1.0

    def predict(self, probabilities):
        return probabilities[:, 0]

    def credit(self, predictions, labels):
        return 1 - np.square(predictions - labels) / self.variance  # its mean is R^2

    def log_losses(self, probabilities, labels):
        return np.square(probabilities[:, 0] - labels) / self.variance

    def certainty(self, probabilities):
        return -np.abs(probabilities[:, 0] - self.median)

    def columns(self, probabilities):
        return {"value": probabilities[:, 0]}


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
        return Inference(self.task.activate(inputs @ self.matrix.T).numpy(), inputs.numpy())

    def to_onnx(self, input_name):
        return trace(self._network(), self.task.activate, self.shape, input_name, "probabilities")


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
        self.matrix = torch.zeros(self.data.task.width, self.inputs.shape[1])

    def run(self):
        if self.steps_done:
            return
        labels, matrix = torch.tensor(self.data.labels[self.data.training_rows]), self.matrix.requires_grad_()
        solver = torch.optim.LBFGS([matrix], line_search_fn="strong_wolfe")

        def objective():
            solver.zero_grad()
            loss = self.data.task.loss(self.inputs @ matrix.T, labels)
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
    (KINDS, Series()),
    (TASKS, Regression),
    (MODELS, LinearModel),
    (LEARNERS, OneShot),
    (METHODS, Ridge),
]

if "SHIFTUNE_TOY_SEAMS" in os.environ:  # in a worker, which imports this when its workload arrives
    for registry, entry in ENTRIES:
        registry.add(entry)
