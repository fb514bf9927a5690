"""Our DANN step against a plain eager PyTorch loop. `gpu_check.py` runs this."""

import os
import tempfile
import time
from unittest.mock import patch

import torch
import torchvision
from torch import nn

from peers import plain
from peers.turns import ratios, spread
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.training.learner import REPORTS
from synthetic import synthetic_trainer

# The input's shape, the batch from each domain, and the steps of a turn.
CASES = {"digits": ((1, 28, 28), 64, 100), "torchvision/resnet50": ((3, 224, 224), 32, 10)}
TINY_CASES = {"digits": ((1, 28, 28), 2, 1), "torchvision/shufflenet_v2_x0_5": ((3, 32, 32), 4, 1)}
_WARM_UP_TURNS = 2


def graphs(are_on):
    return patch.dict(os.environ, SHIFTUNE_CUDA_GRAPHS=str(int(are_on)))


def plain_turns(name, shape, batch, steps, device):
    """In torch's default precision and layout, with its data on the device, logging each step's losses."""
    if name == "digits":
        network = plain.small_network(name, batch_norm=True)
    else:
        body = torchvision.models.get_model(name.removeprefix("torchvision/"), num_classes=256)
        network = plain.Network(nn.Sequential(body, nn.BatchNorm1d(256), nn.ReLU()), 256)
    network, critic = network.to(device), plain.discriminator(network.width).to(device)
    optimizer, (source, target) = plain.sgd(network, critic), torch.rand(2, batch, *shape, device=device)
    labels = torch.arange(batch, device=device) % plain.CLASSES
    while True:
        yield [plain.dann_step(network, critic, optimizer, source, labels, target) for _ in range(steps)]


def our_turns(name, shape, batch, steps, device, precision="auto", compiled=False, graphed=False):
    with tempfile.TemporaryDirectory() as folder:
        train = TrainConfig(REPORTS * steps, batch_size=batch, precision=precision)
        trainer = synthetic_trainer(folder, ModelConfig(name, shape), train, str(device), rows=300)
        if compiled:
            trainer.network.compile()
        reports = trainer.run()
        while True:
            with graphs(graphed):
                report = next(reports)
            yield report


def time_steps(name, shape, batch, steps, device, most_seconds, compiled):
    """A line for each contender. Past `most_seconds`, the turns end as soon as one has been timed."""
    case, deadline = (name, shape, batch, steps, device), time.monotonic() + most_seconds
    turns = {"plain": plain_turns(*case), "shiftune": our_turns(*case)}
    if device.type == "cuda":
        turns["shiftune, fp32"] = our_turns(*case, precision="fp32")
        turns |= {"shiftune, CUDA graph": our_turns(*case, graphed=True)} if name == "digits" else {}
    turns |= {"shiftune, torch.compile": our_turns(*case, compiled=True)} if compiled else {}
    seconds = {contender: [] for contender in turns}
    for done in range(REPORTS):
        if done > _WARM_UP_TURNS and time.monotonic() > deadline:
            break
        for contender, turn in turns.items():
            started = time.perf_counter()
            next(turn)  # it ends by reading its losses, and so waits for the device
            seconds[contender].append(time.perf_counter() - started)
    return [
        f"{name}, {contender}: {spread([1000 * turn / steps for turn in each[_WARM_UP_TURNS:]])} ms a step, "
        f"{spread(ratios(seconds['plain'], each)[_WARM_UP_TURNS:])} times as fast as plain, "
        f"after a first turn of {each[0]:.1f} s"
        for contender, each in seconds.items()
    ]
