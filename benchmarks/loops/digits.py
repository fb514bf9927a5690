"""A small CNN with batch norm, trained in epochs from a DataLoader."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

EPOCHS = 8


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.body = nn.Sequential(
            *block(1, 16), *block(16, 32), nn.Flatten(), nn.Linear(512, 128), nn.BatchNorm1d(128), nn.ReLU()
        )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(128, 10))

    def forward(self, images):
        return self.head(self.body(images))


def block(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)


def read(name):
    with np.load(Path(os.environ["LOOP_DATA"], f"{name}.npz")) as stored:
        return TensorDataset(*map(torch.from_numpy, stored.values()))


def train(run):
    source, held_out = random_split(read("source"), [0.9, 0.1], torch.Generator().manual_seed(0))
    loader = DataLoader(source, 64, shuffle=True, drop_last=True)
    model = Net(run.params["dropout"]).to(run.device)
    steps = EPOCHS * len(loader)
    adapter = run.adapt(model, layer="body", target=read("target"), validation=held_out, steps=steps)
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], lr=run.params["lr"])
    for _ in range(EPOCHS):
        for images, labels in loader:
            logits = model(images.to(run.device))
            loss = adapter(nn.functional.cross_entropy(logits, labels.to(run.device)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model
