"""Audit accuracy in float32 and in bf16, on USPS to MNIST."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import product
from multiprocessing import get_context
from statistics import mean

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from common import arguments, digits, percent, print_table
from shiftune.system.allocator import keep_freed_memory
from shiftune_models import evaluate, train
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inputs.images.backbones import BACKBONES
from shiftune_models.nets.runtime import has_bf16

KINDS = {"fp32": "float32", "bf16": "bf16"}
METHODS = {"dann": {}, "cdan": {"lambda_mcc": 1.0, "lambda_self_training": 0.3}}
SEEDS = (0, 1, 2)
_PRODUCTS = ("convolution", "convolution_backward", "mm", "addmm")


class Bf16Products(TorchDispatchMode):
    """What bf16 hardware does, for a processor without it: sums in float32, and one rounding at the end."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__ not in _PRODUCTS or args[0].dtype != torch.bfloat16:
            return operation(*args, **kwargs or {})
        exact = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, exact)


def accuracy(data: dict[str, str], method: str, kind: str, seed: int) -> float:
    keep_freed_memory()
    run = TrainConfig(BACKBONES["digits"].steps, seed=seed, precision=kind)
    places = DataConfig(data["source"], data["target"])
    config = Config(method, places, ModelConfig("digits", (1, 28, 28)), run, METHODS[method])
    with Bf16Products() if kind == "bf16" and not has_bf16(torch.device("cpu")) else nullcontext():
        model = train(config, device="cpu")
    return evaluate(model, data["audit"]).accuracy


def main() -> None:
    data = digits(arguments(__doc__).parse_args().data, "usps", "mnist")
    with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = {
            (method, kind): [pool.submit(accuracy, data, method, kind, seed) for seed in SEEDS]
            for method, kind in product(METHODS, KINDS)
        }
    print_table(
        [
            {"Method": f"`{method}`", "Arithmetic": KINDS[kind]}
            | {f"Seed {seed}": percent(run.result()) for seed, run in zip(SEEDS, each, strict=True)}
            | {"Mean": percent(mean(run.result() for run in each))}
            for (method, kind), each in runs.items()
        ]
    )
    print("bf16 ran in hardware." if has_bf16(torch.device("cpu")) else "bf16 was emulated.")


if __name__ == "__main__":
    main()
