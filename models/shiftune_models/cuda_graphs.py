"""Replaying a training step as one CUDA graph. A small network's step is otherwise mostly kernel launches."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

_REHEARSALS = 3  # real steps, in which the optimiser and CUDA's libraries allocate what they keep

Values = dict[str, Tensor]


def are_on(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("SHIFTUNE_CUDA_GRAPHS") != "0"


@cache  # cuBLAS keeps a workspace for every stream that it has seen
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """The default stream cannot be captured, and rehearsals have to use the one that will be."""
    usual, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(usual)
    with torch.cuda.device(device), torch.cuda.stream(side):
        yield
    usual.wait_stream(side)


def capture(work: Callable[[], Values], device: torch.device) -> tuple[Values, Callable[[], None]]:
    """Without doing the work: where it leaves its results, and the function that does it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=_side_stream(device), capture_error_mode="thread_local"):
        values = work()
    return values, graph.replay


class GraphedStep:
    """For a step that always runs the same kernels. Whatever changes between steps must be in a tensor."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._steps = device, 0
        self._inputs: Values = {}
        self._captured: tuple[Values, Callable[[], None]] | None = None

    def __call__(self, step: Callable[[Values], Values], inputs: Values) -> Values:
        """The next call overwrites the values that this one returns."""
        self._steps += 1
        if self._steps <= _REHEARSALS:
            with aside(self._device):
                return step(inputs)
        if self._steps == _REHEARSALS + 1:
            self._inputs = {name: given.clone() for name, given in inputs.items()}
            try:
                with aside(self._device):
                    self._captured = capture(lambda: step(self._inputs), self._device)
            except RuntimeError as error:
                logger.warning("Training goes on without a CUDA graph: %s", error)
        if self._captured is None:
            return step(inputs)
        for name, given in inputs.items():
            self._inputs[name].copy_(given)
        values, replay = self._captured
        replay()
        return values
