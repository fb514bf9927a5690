"""Finding the feature maps of a network that does not name them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shiftune_models.arrays import Shape

_STAGES = 4


@dataclass(frozen=True)
class Call:
    input_shape: Shape
    output: Tensor


@dataclass(frozen=True)
class Stage:
    path: str  # of its module
    side: int
    layout: str  # channels_first, channels_last or tokens

    def maps(self, output: Tensor) -> Tensor:
        """Return the output in the shape (samples, channels, rows, columns)."""
        if self.layout == "tokens":
            output = output.unflatten(1, (self.side, -1))
        return output if self.layout == "channels_first" else output.permute(0, 3, 1, 2)


@contextmanager
def watching(network: nn.Module, paths: Iterable[str]) -> Iterator[dict[str, Call]]:
    """Record the calls of the modules at `paths`, in the order that they end."""
    seen: dict[str, Call] = {}

    def keep(path: str, module: nn.Module, inputs: Any, output: Any) -> None:
        seen.pop(path, None)
        # The blocks of transformers give more than their tokens.
        first = output[0] if isinstance(output, tuple) and output else output
        if isinstance(first, Tensor) and (first is output or first.ndim == 3):
            seen[path] = Call(inputs[0].shape if inputs and isinstance(inputs[0], Tensor) else (), first)

    with ExitStack() as hooks:
        for path in paths:
            hooks.enter_context(network.get_submodule(path).register_forward_hook(partial(keep, path)))
        yield seen


@torch.no_grad()
def find_stages(network: nn.Module, shape: Shape) -> dict[str, Stage]:
    """Return a stage for each size: the outermost module that gives it, and of those the last."""
    with watching(network, [path for path, _ in network.named_modules() if path]) as seen:
        network.eval()(torch.zeros(1, *shape))
    network.train()
    # What a block holds while it keeps its input's shape is no stage: attention matrices are square too.
    blocks = [path for path, call in seen.items() if call.input_shape == call.output.shape]
    inside = tuple(f"{path}." for path in blocks)
    found = [_stage(path, call.output.shape) for path, call in seen.items() if not path.startswith(inside)]
    stages = [stage for stage in found if stage and 1 < stage.side < shape[-1]] if len(shape) == 3 else []
    # Tokens never multiply, so where they seem to, those are channels.
    smallest = itertools.accumulate((stage.side for stage in stages), min)
    stages = [x for x, side in zip(stages, smallest, strict=True) if x.layout != "tokens" or x.side == side]
    if any(type(module).__name__.startswith("Hiera") for module in network.modules()):
        stages = [stage for stage in stages if stage.layout != "tokens"]  # they do not lie row by row
    by_size = {stage.side: stage for stage in sorted(stages, key=lambda stage: -stage.path.count("."))}
    has_channels_last = any(stage.layout == "channels_last" for stage in by_size.values())
    usual = "channels_last" if has_channels_last else "channels_first"
    # In a transformer, the outermost module of a size may only embed or merge patches for the blocks.
    unsure = {side for side, stage in by_size.items() if (stage.layout or usual) != "channels_first"}
    whole = [x for x in stages if x.path in blocks and list(network.get_submodule(x.path).children())]
    by_size |= {stage.side: stage for stage in whole if stage.side in unsure}
    if len(by_size) < 2:  # a transformer's patch embedding is no stage
        return {}
    kept = [by_size[side] for side in sorted(by_size, reverse=True)[-_STAGES:]]
    return {f"stage{number}": replace(x, layout=x.layout or usual) for number, x in enumerate(kept, 1)}


def _stage(path: str, shape: Shape) -> Stage | None:
    match tuple(shape):
        case (1, first, middle, last) if first == middle == last:
            return Stage(path, middle, "")  # a cube later takes the layout of the other stages
        case (1, first, middle, last) if middle in (first, last):
            return Stage(path, middle, "channels_first" if middle == last else "channels_last")
        case (1, tokens, channels) if channels > 1 and math.isqrt(tokens) ** 2 == tokens:
            return Stage(path, math.isqrt(tokens), "tokens")
    return None
