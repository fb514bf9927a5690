"""Precision and memory layout, and borrowing torch's process-wide state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

M = TypeVar("M", bound=nn.Module)

# In any other layout, MPS's batch norm has given wrong gradients, and its pooling wrong values.
_ROW_MAJOR_DEVICES = ("mps",)


def has_bf16(device: torch.device) -> bool:
    """Return whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def in_bf16(device: torch.device, enabled: bool) -> torch.autocast:
    kind = device.type if torch.amp.is_autocast_available(device.type) else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled)


@contextmanager
def tuning_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms, which it does once in a process for each shape."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make float32 mean float32. By default cuDNN convolves in TF32, which keeps three digits."""
    cudnn: Any = torch.backends.cudnn
    operators = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul
    before = [operator.fp32_precision for operator in operators]

    def use(precisions: list[str]) -> None:
        cudnn.allow_tf32 = precisions[0] == "tf32"  # torch raises where this older flag disagrees
        for operator, precision in zip(operators, precisions, strict=True):
            operator.fp32_precision = precision

    use(["ieee"] * len(operators))
    try:
        yield
    finally:
        use(before)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """The thread count changes the order of sums, and so the last digits of every result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def widened(values: torch.Tensor) -> torch.Tensor:
    """Return at least float32, since losses are not computed in a bf16 run's precision."""
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


class BlankParameters(TorchFunctionMode):
    """Networks that are built in here get no random start, which takes seconds for a large one.

    Their parameters hold whatever was in memory, so load all of them. Buffers are made as usual.
    """

    _DRAWS = ("normal_", "uniform_", "kaiming_uniform_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in self._DRAWS:
            filled = args[0] if args else kwargs["tensor"]
            if isinstance(filled, nn.Parameter):
                return filled
        return func(*args, **kwargs)


class RandomStream:
    """It keeps a run's own position in torch's global generators, which dropout cannot be told to leave."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()
            index = torch.cuda.current_device() if device.index is None else device.index
            self._generators.append(torch.cuda.default_generators[index])
        elif device.type == "mps":
            self._generators.append(torch.mps._get_default_mps_generator())
        self.states = [torch.Generator(x.device).manual_seed(seed).get_state() for x in self._generators]

    @contextmanager
    def active(self) -> Iterator[None]:
        outside = self._swap(self.states)
        try:
            yield
        finally:
            self.states = self._swap(outside)

    def _swap(self, states: list[torch.Tensor]) -> list[torch.Tensor]:
        current = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)
        return current


@contextmanager
def keeping_random_states(device: torch.device) -> Iterator[None]:
    """Whatever is drawn in here from Python's, NumPy's and torch's generators changes no later draw."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with RandomStream(0, device).active():
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextmanager
def drawing_from(seed: int) -> Iterator[None]:
    """Seed the global generators, which users' transforms draw from, and put their states back afterwards."""
    with keeping_random_states(torch.device("cpu")):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        yield


def laid_out(values: torch.Tensor) -> torch.Tensor:
    """Put the channels last on the devices that get that right, since 2-D convolutions are then fastest."""
    if values.device.type in _ROW_MAJOR_DEVICES:
        return values.contiguous()
    return values.to(memory_format=torch.channels_last) if values.ndim == 4 else values


def placed(module: M, device: torch.device) -> M:
    """Move the module to the device, in a layout that suits it."""
    if device.type == "cuda":
        _do_without_triton()
    if device.type in _ROW_MAJOR_DEVICES:
        module.to(memory_format=torch.contiguous_format)
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):  # A network may permute its own maps.
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return module.to(device)


def _do_without_triton() -> None:
    """Newer torch sends a `bmm` of inner size 1 to Triton, which fails on a machine without a C compiler.

    MADA's gradient and rotary embeddings have such a product. cuBLAS gives the same numbers.
    """
    triton = getattr(getattr(torch.backends, "python_native", None), "triton", None)
    if triton and triton.enabled:
        triton.enabled = False


def dump_weights(network: nn.Module) -> bytes:
    state = network.state_dict()
    return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in state.items()})
