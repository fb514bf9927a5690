"""Our DANN step against a plain eager PyTorch loop, on random images. It needs only `shiftune_models`."""

import argparse
import tempfile
import time

import timm
import torch
from torch import nn

from peers import plain
from peers.turns import ratios, spread
from shiftune_models.configuration.config import ModelConfig, TrainConfig
from shiftune_models.nets.devices import choose_device
from shiftune_models.training.learner import REPORTS
from synthetic import synthetic_trainer

# The input's shape, the batch from each domain, and the steps of a turn.
CASES = {"digits": ((1, 28, 28), 64, 100), "resnet50": ((3, 224, 224), 32, 10)}
_WARM_UP_TURNS = 2


def plain_turns(name, shape, batch, steps, device):
    """In torch's default precision and layout, with its data on the device, logging each step's losses."""
    if name == "digits":
        network = plain.small_network(name, batch_norm=True)
    else:
        bottleneck = nn.Linear(2048, 256), nn.BatchNorm1d(256), nn.ReLU()
        network = plain.Network(nn.Sequential(timm.create_model(name, num_classes=0), *bottleneck), 256)
    network, critic = network.to(device), plain.discriminator(network.width).to(device)
    optimizer, (source, target) = plain.sgd(network, critic), torch.rand(2, batch, *shape, device=device)
    labels = torch.arange(batch, device=device) % plain.CLASSES
    while True:
        yield [plain.dann_step(network, critic, optimizer, source, labels, target) for _ in range(steps)]


def our_turns(name, shape, batch, steps, device, precision="auto", compiled=False):
    with tempfile.TemporaryDirectory() as folder:
        train = TrainConfig(REPORTS * steps, batch_size=batch, precision=precision)
        trainer = synthetic_trainer(folder, ModelConfig(name, shape), train, str(device), rows=300)
        if compiled:
            trainer.network.compile()
        yield from trainer.run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--compile", action="store_true", help="also time our step under torch.compile")
    parser.add_argument("--check", action="store_true", help="three tiny turns, to see that it runs")
    options = parser.parse_args()
    device, torch.backends.cudnn.benchmark = choose_device(options.device), True  # for both
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", "torch", torch.__version__)
    for name, (shape, batch, steps) in CASES.items():
        case = (name, shape, 2, 1, device) if options.check else (name, shape, batch, steps, device)
        turns = {"plain": plain_turns(*case), "shiftune": our_turns(*case)}
        turns["shiftune, fp32"] = our_turns(*case, precision="fp32")
        turns |= {"shiftune, torch.compile": our_turns(*case, compiled=True)} if options.compile else {}
        seconds = {contender: [] for contender in turns}
        for _ in range(_WARM_UP_TURNS + 1 if options.check else REPORTS):
            for contender, turn in turns.items():
                started = time.perf_counter()
                next(turn)  # it ends by reading its losses, and so waits for the device
                seconds[contender].append(time.perf_counter() - started)
        for contender, each in seconds.items():
            steady = each[_WARM_UP_TURNS:]
            print(
                f"{name}, {contender}: {spread([1000 * turn / case[3] for turn in steady])} ms a step, "
                f"{spread(ratios(seconds['plain'][_WARM_UP_TURNS:], steady))} times as fast as plain, "
                f"after a first turn of {each[0]:.1f} s"
            )


if __name__ == "__main__":
    main()
