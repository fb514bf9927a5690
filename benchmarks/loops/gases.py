"""An MLP on an array of gas sensors, trained in steps on tensors."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

STEPS = 300


class Net(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.scale = nn.BatchNorm1d(128, affine=False)
        self.hidden = nn.Sequential(nn.Linear(128, width), nn.ReLU(), nn.Linear(width, 64), nn.ReLU())
        self.out = nn.Linear(64, 6)

    def forward(self, readings):
        return self.out(self.hidden(self.scale(readings)))


def read(name):
    with np.load(Path(os.environ["LOOP_DATA"], f"{name}.npz")) as stored:
        return [*map(torch.from_numpy, stored.values())]


def train(run):
    readings, gases = read("source")
    kept = len(gases) * 4 // 5
    held_out, target = TensorDataset(readings[kept:], gases[kept:]), TensorDataset(*read("target"))
    model = Net(run.params["width"]).to(run.device)
    adapter = run.adapt(model, layer="hidden", target=target, validation=held_out, steps=STEPS)
    optimizer = torch.optim.Adam([*model.parameters(), *adapter.parameters()], lr=run.params["lr"])
    for _ in range(STEPS):
        rows = torch.randint(kept, (64,))
        labels = gases[rows].to(run.device)
        loss = nn.functional.cross_entropy(model(readings[rows].to(run.device)), labels)
        optimizer.zero_grad()
        adapter(loss, labels=labels).backward()
        optimizer.step()
    return model
