"""A training run's state, as safetensors."""

from collections import defaultdict
from collections.abc import Sequence

import safetensors.torch
import torch
from torch import nn
from torch.optim import Optimizer

from shiftune_models.arrays import under
from shiftune_models.io.documents import check_version
from shiftune_models.nets.runtime import RandomStream

CHECKPOINT_VERSION = 1


def save(steps_done: int, method: nn.Module, optimizers: Sequence[Optimizer], random: RandomStream) -> bytes:
    state = {"version": torch.tensor(CHECKPOINT_VERSION), "steps_done": torch.tensor(steps_done)}
    state |= {f"method.{name}": tensor for name, tensor in method.state_dict().items()}
    state |= {f"random.{number}": tensor for number, tensor in enumerate(random.states)}
    for index, optimizer in enumerate(optimizers):
        for number, slots in optimizer.state_dict()["state"].items():
            state |= {f"optimizer.{index}.{number}.{k}": v for k, v in slots.items() if v is not None}
    return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in state.items()})


def load(checkpoint: bytes, method: nn.Module, optimizers: Sequence[Optimizer], random: RandomStream) -> int:
    """Put the state back, and return the number of steps done."""
    state = safetensors.torch.load(checkpoint)
    check_version(int(state["version"]), CHECKPOINT_VERSION, "The checkpoint")
    method.load_state_dict(under("method.", state))
    for number, fresh in enumerate(random.states):
        position = state.get(f"random.{number}", fresh)
        if position.shape == fresh.shape:  # Otherwise it comes from another kind of GPU.
            random.states[number] = position
    for index, optimizer in enumerate(optimizers):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        # Fused optimisers need each slot laid out in memory as its parameter is.
        slots = defaultdict[int, dict[str, torch.Tensor]](dict)
        for key, tensor in under(f"optimizer.{index}.", state).items():
            owner, name = key.split(".")
            like = torch.empty_like(parameters[int(owner)])
            slots[int(owner)][name] = like.copy_(tensor) if tensor.ndim else tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})
    return int(state["steps_done"])
