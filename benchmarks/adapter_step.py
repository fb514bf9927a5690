"""A step through the adapter, against the same step written by hand. The two take turns."""

import itertools
import math
import statistics
import time
from collections.abc import Callable
from functools import partial

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from harness import Bench, Job, Record, Rows, Table
from loops import digits
from shiftune_models import Config, Run, reverse_gradient
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig

BATCH, WIDTH, STEPS, WARM_UP = 64, 128, 600, 20


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        first = nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU()
        self.body = nn.Sequential(*first, nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, rows: Tensor) -> Tensor:
        return self.head(self.body(rows))


NETWORKS = {"CNN": (digits.Net, (1, 16, 16)), "MLP": (Mlp, (WIDTH,))}


def make_step(network: str, method: str, by_hand: bool, bench: Bench) -> Callable[[], None]:
    build, shape = NETWORKS[network]
    model = build()
    samples = TensorDataset(torch.randn(2048, *shape), torch.randint(10, (2048,)))
    loader = DataLoader(samples, BATCH, shuffle=True)
    source, target = (itertools.chain.from_iterable(itertools.repeat(loader)) for _ in range(2))
    domains = torch.arange(2.0).repeat_interleave(BATCH)
    counter = itertools.count()
    if not by_hand:
        config = Config(
            method, DataConfig(), ModelConfig("own", (1,)), TrainConfig(STEPS), function="own:loop"
        )
        added = Run(config, torch.device("cpu"), bench.home).adapt(model, "body", loader, steps=STEPS)
    elif method == "dann":
        hidden = nn.Linear(WIDTH, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
        added = nn.Sequential(*hidden, nn.Linear(256, 1))
    else:
        added = nn.Identity()
    optimizer = torch.optim.AdamW([*model.parameters(), *added.parameters()], 1e-4)

    def dann_loss(inputs: Tensor, labels: Tensor) -> Tensor:
        features = model.body(inputs)
        alpha = 2 / (1 + math.exp(-10 * next(counter) / STEPS)) - 1
        both = reverse_gradient(torch.cat([features, model.body(next(target)[0])]), alpha)
        domain_loss = functional.binary_cross_entropy_with_logits(added(both)[:, 0], domains)
        return functional.cross_entropy(model.head(features), labels) + domain_loss

    def step() -> None:
        inputs, labels = next(source)
        if by_hand and method == "dann":
            loss = dann_loss(inputs, labels)
        else:
            loss = added(functional.cross_entropy(model(inputs), labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def measure(network: str, method: str, bench: Bench) -> Record:
    steps = {name: make_step(network, method, name == "by_hand", bench) for name in ("adapter", "by_hand")}
    seconds = {name: [] for name in steps}
    for turn in range(STEPS):
        for name in sorted(steps, reverse=turn % 2 == 1):
            started = time.perf_counter()
            steps[name]()
            seconds[name].append(time.perf_counter() - started)
    return {name: 1000 * statistics.median(own[WARM_UP:]) for name, own in seconds.items()}


def report(records: pd.DataFrame) -> Rows:
    return [
        {
            "Network": found.network,
            "Method": f"`{found.method}`",
            "By hand: ms": f"{found.by_hand:.2f}",
            "With the adapter: ms": f"{found.adapter:.2f}",
            "Ratio": f"{found.adapter / found.by_hand:.3f}",
        }
        for found in records.itertuples()
    ]


JOBS = [
    Job(f"adapter_step.{net}.{method}", partial(measure, net, method), {"network": net, "method": method})
    for net in NETWORKS
    for method in ("dann", "source_only")
]
TABLES = [Table("adapter_step", JOBS, report)]
