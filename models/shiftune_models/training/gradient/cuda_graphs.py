"""Replaying a training step as one CUDA graph. A small network's step is otherwise mostly kernel launches."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from shiftune_models.errors import ShiftuneError, first_words

_REHEARSALS = 3  # real steps, in which the optimiser and CUDA's libraries allocate what they keep

Values = dict[str, Tensor]


class CaptureError(ShiftuneError):
    """The process cannot go on: a failed capture can leave CUDA's generator and allocator capturing."""


def are_on(device: torch.device) -> bool:
    """They are on only if asked for, until benchmarks/gpu_check.py has passed on a GPU."""
    return device.type == "cuda" and os.environ.get("SHIFTUNE_CUDA_GRAPHS") == "1"


def capture(work: Callable[[], Values]) -> tuple[Values, Callable[[], None]]:
    """Return the tensors in which the work leaves its results, and a function that does the work."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
        values = work()
    return values, graph.replay


class GraphedStep:
    """The step must always run the same kernels. Whatever changes between steps must be in a tensor."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._steps = 0
        self._inputs: Values = {}
        self._captured: tuple[Values, Callable[[], None]] | None = None

    def __call__(self, step: Callable[[Values], Values], inputs: Values) -> Values:
        """The next call overwrites the values that this one returns."""
        self._steps += 1
        if self._steps <= _REHEARSALS:
            with self._aside():
                return step(inputs)
        if self._captured is None:
            self._inputs = {name: given.clone() for name, given in inputs.items()}
            try:
                with self._aside():
                    self._captured = capture(lambda: step(self._inputs))
            except RuntimeError as error:
                raise CaptureError(
                    f"A training step cannot be captured as a CUDA graph ({first_words(error)}). Unset "
                    "SHIFTUNE_CUDA_GRAPHS, and run the same command in a new process."
                ) from error
        for name, given in inputs.items():
            self._inputs[name].copy_(given)
        values, replay = self._captured
        replay()
        return values

    @functools.cached_property
    def _stream(self) -> torch.cuda.Stream:
        """It has a stream of its own, since the end of a graph frees the cuBLAS workspace of its stream."""
        return torch.cuda.Stream(self._device)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """The default stream cannot be captured, and rehearsals have to use the one that will be."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)
