"""Whether several trials train faster as one batched network (HFTA, Wang et al. 2021), on one core.

The batched network is written by hand, with grouped convolutions and batched products, and takes a tuned
DANN step: with augmentation, MCC and self-training. It leaves out all that would part real trials, such as
their methods, rates and stops. So its gain is the most that a search could have.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from harness import Bench, Job, Record, Rows, Table
from peers.plain import CLASSES, Reversal
from peers.turns import ratios, spread
from shiftune.system.allocator import keep_freed_memory
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.methods import losses
from shiftune_models.nets.layers import FEATURE_WIDTH
from shiftune_models.nets.runtime import in_bf16, laid_out, using_threads
from shiftune_models.training.gradient.trainer import Trainer
from synthetic import synthetic_trainer

COUNTS = (1, 4, 8)
_ROUNDS, _STEPS = 5, 5
_TERMS = {"lambda_mcc": 1.0, "lambda_self_training": 1.0, "batch_norm": "joint"}
_CASES = {
    "`glyphs`, on digits": (ModelConfig("glyphs", (1, 28, 28)), 64, {"augmentation": "affine"}),
    "`mlp`, on 50 columns": (ModelConfig("mlp", (50,)), 64, {}),
}


class Linear(nn.Module):
    """A linear layer for each trial. Rows are (trials, samples, values)."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)


class Dense(nn.Module):
    def __init__(self, count: int, inputs: int) -> None:
        super().__init__()
        self.linear = Linear(count, inputs, FEATURE_WIDTH)
        self.norm = nn.BatchNorm1d(count * FEATURE_WIDTH)

    def forward(self, rows: Tensor) -> Tensor:
        side_by_side = self.linear(rows).transpose(0, 1)
        return self.norm(side_by_side.flatten(1)).relu().view_as(side_by_side).transpose(0, 1)


class Convolutions(nn.Sequential):
    """Those of `glyphs`. Each trial is a group of channels."""

    def __init__(self, count: int) -> None:
        def block(inputs: int, outputs: int, *shape: int, pool: nn.Module) -> list[nn.Module]:
            convolution = nn.Conv2d(count * inputs, count * outputs, *shape, groups=count, bias=False)
            return [convolution, pool, nn.BatchNorm2d(count * outputs), nn.ReLU()]

        super().__init__(
            *block(1, 16, 5, 2, 1, pool=nn.Identity()),
            *block(16, 32, 3, pool=nn.MaxPool2d(2)),
            *block(32, 64, 3, pool=nn.Identity()),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        maps = super().forward(laid_out(images.squeeze(2).transpose(0, 1)))
        return maps.unflatten(1, (len(images), -1)).permute(1, 0, 3, 4, 2).flatten(2)


def batched_step(trainer: Trainer, count: int) -> Callable[[], None]:
    """Return a step of `count` networks like the trainer's, which share its batches."""
    shape, width = trainer.network.input_shape, FEATURE_WIDTH
    if len(shape) == 3:
        body = nn.Sequential(Convolutions(count), Dense(count, 64 * 3 * 3))
    else:
        body = nn.Sequential(Dense(count, shape[0]), Dense(count, width))
    head = Linear(count, width, CLASSES)
    hidden = Linear(count, width, width), nn.ReLU(), Linear(count, width, width), nn.ReLU()
    critic = nn.Sequential(*hidden, Linear(count, width, 1))
    parameters = [*body.parameters(), *head.parameters(), *critic.parameters()]
    own = sum(map(torch.numel, trainer.method.parameters()))
    assert sum(map(torch.numel, parameters)) == count * own, "not the same network"
    optimizer = type(trainer.optimizer)(parameters, 0.003, fused=True)

    def for_each(rows: Tensor) -> Tensor:
        return rows.expand(count, *rows.shape)

    def step() -> None:
        batch = trainer.batch(0)
        with in_bf16(trainer.device, trainer.config.train.precision == "bf16"):
            features = body.train()(for_each(batch.inputs))
            logits = head(features * (torch.rand(features.shape) >= 0.5) * 2).float()
            domains = critic(Reversal.apply(features, 1.0)).float().squeeze(2)
            with torch.no_grad():
                guide = head(body.eval()(for_each(batch.plain_target))).float()
        source, target = logits.chunk(2, 1)
        loss = functional.cross_entropy(source.flatten(0, 1), batch.labels.repeat(count))
        loss += functional.binary_cross_entropy_with_logits(domains, for_each(batch.domains()))
        loss += torch.vmap(losses.class_confusion, (0, None))(target, 2.5).mean()
        loss += losses.self_training(target.flatten(0, 1), guide.flatten(0, 1), 0.95)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _milliseconds(step: Callable[[], object]) -> float:
    started = time.thread_time()
    for _ in range(_STEPS):
        step()
    return 1000 * (time.thread_time() - started) / _STEPS


def race(title: str, bench: Bench) -> Record:
    """Return the CPU's milliseconds for one trial's step, in each round."""
    keep_freed_memory()
    model, batch_size, own = _CASES[title]
    params = _TERMS | own | {"optimizer": "adamw" if own else "sgd"}
    with tempfile.TemporaryDirectory() as folder, using_threads(1):
        trainer = synthetic_trainer(folder, model, TrainConfig(10**6, batch_size), "cpu", **params)
        steps = {"ours": (trainer.step, 1)} | {str(n): (batched_step(trainer, n), n) for n in COUNTS}
        rounds = [
            {name: _milliseconds(step) / n for name, (step, n) in steps.items()} for _ in range(_ROUNDS + 1)
        ]
    return pd.DataFrame(rounds[1:]).to_dict("list")  # The first round warms up.


def _rows(records: pd.DataFrame) -> Rows:
    return [
        {"Network": record["row"], "Our step, in ms": f"{median(record['ours']):.1f}"}
        | {f"{n} at once: times as fast": spread(ratios(record["ours"], record[str(n)])) for n in COUNTS}
        for record in records.to_dict("records")
    ]


_JOBS = [Job(f"batched.{model.backbone}", partial(race, x), {"row": x}) for x, (model, *_) in _CASES.items()]
TABLES = [Table("batched", _JOBS, _rows)]
