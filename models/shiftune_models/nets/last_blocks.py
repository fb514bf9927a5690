"""Cheap fine-tuning: a backbone's last blocks learn from stored activations of the rest."""

import inspect
from collections.abc import Callable

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe, recipe_with
from shiftune_models.configuration.settings import Choice
from shiftune_models.errors import InputError
from shiftune_models.nets.backbone import FINE_TUNING, NO_AUGMENTATION, NORMED, Backbone
from shiftune_models.nets.layers import Layers
from shiftune_models.nets.normalisation import adapt_batch_norms
from shiftune_models.nets.pretrained import Encoder, FineTuned, FrozenBody
from shiftune_models.nets.stages import watching

_STEPS, _BATCH = 150, 16
_RECIPE = {
    **NORMED,
    **FINE_TUNING,
    **recipe_with(augmentation=NO_AUGMENTATION, input_norm={"allowed": Choice(("fixed",)), "search": None}),
}


def _run(block: nn.Module, inputs: Tensor) -> Tensor:
    """Run one block. A transformer's may want a mask, and may give more than its tokens."""
    wanted = inspect.signature(block.forward).parameters.values()
    required = [x for x in wanted if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]
    found = block(inputs, *[None] * len(required[1:]))
    return found[0] if isinstance(found, tuple) else found


@torch.no_grad()
def find_blocks(network: nn.Module, model: ModelConfig) -> tuple[tuple[str, ...], Shape]:
    """Return the paths of the last `model.last_blocks`, and the shape that they read."""
    lists = [path for path, x in network.named_modules() if isinstance(x, nn.Sequential | nn.ModuleList)]
    held = [
        (f"{path}.{name}", x) for path in lists for name, x in network.get_submodule(path).named_children()
    ]
    with watching(network, [path for path, x in held if list(x.children())]) as seen:
        network.eval()(torch.rand(1, *model.input_shape))
    # A block gives the shape that it gets. Those inside another are only its parts.
    paths = [path for path, call in seen.items() if call.input_shape == call.output.shape]
    paths = [path for path in paths if not any(path.startswith(f"{x}.") for x in paths if x not in lists)]
    paths = [path for path in paths if path not in lists and seen[path].output.ndim in (3, 4)]
    # Going backwards, each block's output has to give the next block's.
    chain = paths[-1:]
    for path in reversed(paths[:-1]):
        found = _run_alone(network.get_submodule(chain[0]), seen[path].output)
        expected = seen[chain[0]].output
        if found is None or found.shape != expected.shape or not torch.allclose(found, expected, atol=1e-4):
            break
        chain.insert(0, path)
    chain = [path for path in chain if _run_alone(network.get_submodule(path), seen[path].output) is not None]
    if len(chain) < model.last_blocks:
        raise InputError(
            f"{model.backbone} ends in {len(chain)} blocks that could learn alone. Set model.last_blocks to "
            "no more than that, or leave it out."
        )
    return tuple(chain[-model.last_blocks :]), tuple(seen[chain[-1]].output.shape[1:])


def _run_alone(block: nn.Module, inputs: Tensor) -> Tensor | None:
    """Return the block's output, if the block needs nothing but its input and keeps that shape."""
    try:
        outputs = _run(block, inputs)
        return outputs if outputs.shape == inputs.shape else None
    except Exception:  # it needs more, as a Swin's block does
        return None


class EarlyBlocks(FrozenBody):
    """Gives what the first of the last blocks reads, as float16 to halve the bytes that are stored."""

    def forward(self, inputs: Tensor) -> Layers:
        seen: list[Tensor] = []
        first = self.body.network.get_submodule(self.model.network.blocks[0])
        with first.register_forward_pre_hook(lambda module, given: seen.append(given[0].clone())):
            super().forward(inputs)
        return {"pooled": seen[0]}

    def encode(self, samples: Array) -> Array:
        return Encoder.encode(self, samples)  # on torch, whose batches are halved one at a time

    def encode_batch(self, samples: Array) -> Array:
        largest = np.finfo(np.float16).max
        return super().encode_batch(samples).clip(-largest, largest).astype(np.float16)


class _Blocks(nn.Module):
    """The blocks are pooled by the mean and by the greatest value, since a flaw may fill only one patch."""

    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        adapt_batch_norms(self, "none")

    def forward(self, inputs: Tensor) -> Layers:
        for block in self.blocks:
            inputs = _run(block, inputs)
        places = inputs.flatten(2).transpose(1, 2) if inputs.ndim == 4 else inputs
        return {"pooled": torch.cat([places.mean(1), places.amax(1)], dim=1)}


def last_blocks(
    model: ModelConfig, body: Callable[[ModelConfig], nn.Module], weights: bytes | None
) -> Backbone:
    def build(shape: Shape, recipe: Recipe) -> nn.Module:
        network = body(model)
        if weights is not None:
            network.load_state_dict(safetensors.torch.load(weights))
        blocks = _Blocks([network.get_submodule(path) for path in model.network.blocks])
        return FineTuned(blocks, 2 * shape[0 if len(shape) == 3 else -1], recipe)

    return Backbone(build, _STEPS, _BATCH, recipe=_RECIPE)
