"""One DANN step on one thread, against skada and pytorch-adapt. Run `make install-peers` first."""

import argparse
import sys
import tempfile
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from common import PEERS_PYTHON, print_table, processor
from peers import plain
from peers.libraries import BATCH
from peers.turns import STEPS, Turns, ratios, spread, take_turns
from shiftune.system.allocator import keep_freed_memory
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.nets.runtime import has_bf16
from synthetic import synthetic_trainer

CASES = {"dann_mnist": "none", "digits": "per_domain"}  # Ganin et al.'s network, and a smaller one
LIBRARIES = ("skada", "pytorch-adapt")
_MATRIX_SIDE = 1024


def contend(kind: str, name: str, precision: str) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        if kind == "matrix":
            matrix = torch.randn(_MATRIX_SIDE, _MATRIX_SIDE)
            matrix = matrix.bfloat16() if precision == "bf16" else matrix
        else:
            trainer = _trainer(folder, name, precision)
        if kind == "compiled":
            trainer.network.compile()
        turns = Turns()
        while True:
            torch.mm(matrix, matrix) if kind == "matrix" else trainer.step()
            turns.step_done()


def _trainer(folder: str, name: str, precision: str):
    model = ModelConfig(name, (plain.NETWORKS[name][0][0], 28, 28))
    train = TrainConfig(10**6, batch_size=BATCH, precision=precision)
    return synthetic_trainer(folder, model, train, "cpu", batch_norm=CASES[name])


def operations(name: str, precision: str) -> int:
    """In a step's products and convolutions."""
    network = plain.small_network(name, CASES[name] != "none")
    critic, images = plain.discriminator(network.width), torch.rand(BATCH, plain.NETWORKS[name][0][0], 28, 28)
    with FlopCounterMode(display=False) as defined:
        plain.dann_step(network, critic, plain.sgd(network), images, torch.zeros(BATCH).long(), images)
    with tempfile.TemporaryDirectory() as folder:
        trainer = _trainer(folder, name, precision)

    size = sum(parameter.numel() for module in (network, critic) for parameter in module.parameters())
    assert size == sum(parameter.numel() for parameter in trainer.method.parameters()), "not the same network"
    return defined.get_total_flops()


def compare(name: str, rounds: int, compiled: bool) -> None:
    def ours(kind: str, precision: str) -> list[str]:
        return [sys.executable, "step.py", "--contend", kind, name, precision]

    default = "bf16" if has_bf16(torch.device("cpu")) else "fp32"
    commands = {f"shiftune, {each}": ours("eager", each) for each in (default, "fp32")}
    commands |= {"shiftune, torch.compile": ours("compiled", default)} if compiled else {}
    for allocator, suffix in (("stock", ""), ("tuned", ", with our allocator settings")):
        for library in LIBRARIES:
            arguments = library, name, CASES[name], allocator
            commands[library + suffix] = [PEERS_PYTHON, "-m", "peers.libraries", *arguments]
    seconds, first = take_turns(commands | {"matrix": ours("matrix", default)}, rounds)
    matrix, own = seconds.pop("matrix"), seconds[f"shiftune, {default}"]
    peer = min(LIBRARIES, key=lambda library: median(seconds[library]))
    print(f"\n{name}, {rounds} rounds of {STEPS} steps on {processor()}\n")
    print_table(
        [
            {
                "Contender": contender,
                "Milliseconds a step": spread([1000 * turn / STEPS for turn in turns], 1),
                f"Times as fast as {peer}": spread(ratios(seconds[peer], turns)),
                "Seconds of the first turn": f"{first[contender]:.1f}",
            }
            for contender, turns in seconds.items()
        ]
    )
    product = 2 * _MATRIX_SIDE**3
    print(f"\nThe {default} matrix rate is {product * STEPS / median(matrix) / 1e9:.0f} GFLOP/s.")
    count = operations(name, default)
    shares = [100 * count / product * ratio for ratio in ratios(matrix, own)]
    print(f"A step is {count / 1e9:.2f} GFLOP: {spread(shares, 0)} percent of that rate.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--compile", action="store_true", help="also time our step under torch.compile")
    parser.add_argument("--contend", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contend:
        contend(*options.contend)
    for name in CASES:
        compare(name, options.rounds, options.compile)


if __name__ == "__main__":
    main()
