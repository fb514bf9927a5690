"""Several processes that train one model together, under torchrun or Ray Train. Alone, nothing here acts."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from shiftune_models.training.learner import Stopped

logger = logging.getLogger(__name__)


def rank() -> int:
    return dist.get_rank() if _has_group() else 0


def world_size() -> int:
    return dist.get_world_size() if _has_group() else 1


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def join(device: torch.device) -> torch.device:
    """Start the process group that torchrun has prepared, if any, and return this process's own device."""
    is_launched = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    if device.type == "cuda" and (is_launched or _has_group()):
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    if is_launched and not _has_group():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


@contextmanager
def group_of_one() -> Iterator[None]:
    """Let a function that was written for several processes run in this one alone."""
    if _has_group():
        yield
        return
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


class InStep:
    """It keeps every process's copy of a model and of its adapter the same.

    Make it as the model is adapted, and call `before_backward` at each step.
    """

    def __init__(self, model: nn.Module, adapter: nn.Module) -> None:
        self._model = model
        self._adapter = adapter
        self._is_wrapped = False
        self._has_started = False
        self._hooks = []
        if world_size() > 1:
            self._hooks.append(nn.modules.module.register_module_forward_pre_hook(self._notice_wrapper))
            _broadcast([*model.parameters(), *model.buffers(), *adapter.parameters()])

    def _notice_wrapper(self, module: nn.Module, inputs: object) -> None:
        self._is_wrapped |= isinstance(module, DistributedDataParallel)

    def before_backward(self, loss: Tensor) -> None:
        """From the first step on, average the gradients that no DistributedDataParallel does."""
        if self._has_started or not self._hooks:
            return
        self._has_started = True
        self._hooks.pop().remove()
        parameters = [*self._adapter.parameters(), *([] if self._is_wrapped else self._model.parameters())]
        self._hooks += [x.register_post_accumulate_grad_hook(_average) for x in parameters if x.requires_grad]
        losses = [0.0] * world_size()
        dist.all_gather_object(losses, loss.item())
        if len(set(losses)) == 1 and not rank():
            logger.warning("Every worker has the same first loss. Give your loader a DistributedSampler.")

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Give every process the first one's buffers, and stop them all if its report raises `Stopped`."""
        if world_size() == 1:
            yield
            return
        _broadcast([*self._model.buffers(), *self._adapter.buffers()])
        try:
            yield
        except Stopped:
            _as_the_first_says(True)
            raise
        if _as_the_first_says(False):
            raise Stopped

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()


def _average(parameter: Tensor) -> None:
    """Averaging a gradient again changes nothing, so this is right where gradients accumulate too."""
    assert parameter.grad is not None
    dist.all_reduce(parameter.grad.div_(world_size()))


def _broadcast(tensors: Iterable[Tensor]) -> None:
    """Copy the first process's values. Through `data`, a backward pass that is still to come is not upset."""
    for tensor in tensors:
        sent = (tensor.cuda() if dist.get_backend() == "nccl" else tensor).data.contiguous()
        dist.broadcast(sent, 0)
        tensor.data.copy_(sent)


def _as_the_first_says(answer: bool) -> bool:
    answers = [answer]
    dist.broadcast_object_list(answers, 0)
    return answers[0]
