"""A small loop of a user's own, which the tests of `Run` vary."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from shiftune_models import Config
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from toys import blobs

SOURCE, HELD_OUT = (
    TensorDataset(*map(torch.tensor, blobs(count, seed))) for count, seed in ((96, 0), (30, 2))
)
TARGET = TensorDataset(*map(torch.tensor, blobs(90, 1, shifted=True)))
TERMS = {"lambda_mcc": 1.0, "lambda_self_training": 1.0, "self_training_threshold": 0.0}
CPU = torch.device("cpu")


class Net(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(16, outputs)
        self.spare = nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.body(x))


class Scoring:
    """An observer that scores at each report, as a search does."""

    def __init__(self):
        self.reports = []

    def adapted(self, adapter):
        self.adapter = adapter

    def report(self, report):
        self.reports.append(report)
        random.random(), np.random.rand(), torch.rand(1)  # as a library that logs may
        for feed in (self.adapter.validation, self.adapter.target):
            for batch in feed.fixed():
                self.adapter.infer(batch, from_source=feed is self.adapter.validation)


def config_of(method="dann", **params):
    model = ModelConfig("own:train", (1,), kind="tensors")
    return Config(method, DataConfig(), model, TrainConfig(100, seed=3), params, function="own:train")


def classes_loss(model, x, y):
    return functional.cross_entropy(model(x), y)


def train(run, make=Net, loss_of=classes_loss, epochs=2, with_labels=False, **options):
    model, loader = make(), DataLoader(SOURCE, 16, shuffle=True)
    options = {
        "layer": "body",
        "target": TARGET,
        "validation": HELD_OUT,
        "steps": epochs * len(loader),
    } | options
    adapter = run.adapt(model, **options)
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], 0.01)
    for _ in range(epochs):
        for x, y in loader:
            x = x + 0.01 * (random.random() + np.random.rand())
            loss = adapter(loss_of(model, x, y), labels=y if with_labels else None)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


def has_hooks(model):
    return any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


class Wrapping(Net):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def forward(self, x):
        features = self.body(x)
        return self.wrap(self.head(features), features)


def with_an_eval_pass(model, x, y):
    loss = classes_loss(model, x, y)
    model.eval()(x[:5])
    model.train()
    return loss
