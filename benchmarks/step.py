"""One DANN step on one thread, against skada and pytorch-adapt. Run `make install-peers` first."""

import sys
import tempfile
from functools import partial
from statistics import median

import pandas as pd
import torch

from harness import REPOSITORY, Bench, Job, Record, Rows, Table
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
PEERS_PYTHON = REPOSITORY / ".peers" / "bin" / "python"
_ROUNDS = 15


def contend(kind: str, name: str, precision: str) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    shape = plain.NETWORKS[name][0][0], 28, 28
    train = TrainConfig(10**6, batch_size=BATCH, precision=precision)
    with tempfile.TemporaryDirectory() as folder:
        trainer = synthetic_trainer(folder, ModelConfig(name, shape), train, "cpu", batch_norm=CASES[name])
        network = plain.small_network(name, CASES[name] != "none")
        theirs = [*network.parameters(), *plain.discriminator(network.width).parameters()]
        ours = trainer.method.parameters()
        assert sum(map(torch.numel, ours)) == sum(map(torch.numel, theirs)), "not the same network"
        if kind == "compiled":
            trainer.network.compile()
        turns = Turns()
        while True:
            trainer.step()
            turns.step_done()


def race(name: str, bench: Bench) -> Record:
    def ours(kind: str, precision: str) -> list[str]:
        return [sys.executable, "step.py", kind, name, precision]

    default = "bf16" if has_bf16(torch.device("cpu")) else "fp32"
    commands = {f"shiftune, {each}": ours("eager", each) for each in (default, "fp32")}
    commands["shiftune, under `torch.compile`"] = ours("compiled", default)
    for allocator, suffix in (("stock", ""), ("tuned", ", with our allocator settings")):
        for library in LIBRARIES:
            commands[library + suffix] = [
                PEERS_PYTHON,
                "-m",
                "peers.libraries",
                library,
                name,
                CASES[name],
                allocator,
            ]
    return {"seconds": take_turns(commands, _ROUNDS)}


def _rows(records: pd.DataFrame) -> Rows:
    rows = {contender: {"": contender} for contender in records["seconds"][0]}
    for record in records.itertuples():
        peer = min((record.seconds[library] for library in LIBRARIES), key=median)
        for contender, turns in record.seconds.items():
            rows[contender][f"`{record.network}`: ms"] = f"{1000 * median(turns) / STEPS:.1f}"
            rows[contender][f"`{record.network}`: times as fast"] = spread(ratios(peer, turns))
    return list(rows.values())


TABLES = [Table("step", [Job(f"step.{x}", partial(race, x), {"network": x}) for x in CASES], _rows)]

if __name__ == "__main__":  # one contender's process
    contend(*sys.argv[1:])
