"""Trainers on made-up samples. They read no file of a user's, so they need only what `bare.py` imports."""

from pathlib import Path

import numpy as np
import torch

from peers.plain import CLASSES
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.domains import Domains, Labelled, Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.networks import fetch_backbone
from shiftune_models.methods import METHODS
from shiftune_models.tasks import TASKS
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.resolution import start_learner


def images(shape, rows, seed):
    """Each class is a pattern of 4 x 4 blocks, under noise. Each seed adds a brightness of its own."""
    (channels, side, _), labels = shape, np.arange(rows) % CLASSES
    blocks = 4 * np.arange(side) // side
    patterns = np.random.default_rng(0).integers(128, size=(CLASSES, channels, 4, 4), dtype=np.uint8)
    noise = np.random.default_rng(seed).integers(96, size=(rows, *shape), dtype=np.uint8)
    return patterns[:, :, blocks][..., blocks][labels] + noise + np.uint8(16 * seed), labels


def measurements(shape, rows, seed):
    """Vectors or windows of a series. Each class is a pattern under noise, and each seed adds an offset."""
    labels = np.arange(rows) % CLASSES
    patterns = np.random.default_rng(0).normal(size=(CLASSES, *shape))
    noise = np.random.default_rng(seed + 1).normal(0.2 * seed, 0.5, (rows, *shape))
    return (patterns[labels] + noise).astype(np.float32), labels


def assert_same_outputs(task, found, expected, rtol, atol):
    """Rounding may decide a pixel or a box either way, so those only have to agree."""
    if found.dtype != object:
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, equal_nan=False)
        return
    assert task.selector.agreement(*map(task.outputs.predict, (found, expected))).mean() > 0.9


class Synthetic:
    """A source and a target, and the model that reads them."""

    def __init__(self, folder, model: ModelConfig, rows, task="classification"):
        self.store, self.model, self.weights = ArrayStore(Path(folder, "store")), model, None
        if model.backbone not in kind_of(model).networks.backbones:
            self.model, weights = fetch_backbone(model)
            self.weights = self.store.put(np.frombuffer(weights, np.uint8))
        make = images if len(model.input_shape) == 3 else measurements
        (self.source, labels), (self.target, _) = (make(model.input_shape, rows, seed) for seed in (0, 1))
        if task == "classification":
            task = TASKS[task](tuple(map(str, range(CLASSES))))
        else:  # the number of the class is the value to predict
            task = TASKS[task](labels.mean(), labels.std(), (labels.mean(),), 0, CLASSES - 1)
            labels = (labels - labels.mean()) / labels.std()
        self._labelled = Labelled(self.store.put(self.source), labels, np.zeros(rows, bool), task)
        self._unlabelled = Unlabelled(self.store.put(self.target))

    def prepared(self, method="dann", teachers=()):
        if not METHODS[method].needs_source:
            return PreparedData(Domains(target_train=self._labelled), self.weights, teachers)
        return PreparedData(Domains(self._labelled, self._unlabelled), self.weights)

    def trainer(self, method, train: TrainConfig, device, params, prepared=None):
        config = Config(method, DataConfig(), self.model, train, params)
        return start_learner(config, prepared or self.prepared(method), self.store.open, torch.device(device))


def synthetic_trainer(folder, model: ModelConfig, train: TrainConfig, device: str, rows=2000, **params):
    return Synthetic(folder, model, rows).trainer("dann", train, device, {"augmentation": "none"} | params)
