"""Whether torch can use this machine's GPU, and whether a device computes correctly."""

import platform
import re
import warnings
from collections.abc import Sequence

import torch
from torch.nn import functional

from shiftune_models.errors import InputError

_OTHER_BUILD = "Install a build that suits it, from https://pytorch.org/get-started."
_TOLERANCE = 0.02  # of the largest value: a GPU may convolve in TF32


def choose_device(name: torch.device | str | None) -> torch.device:
    """Return the named device, or else a GPU if one can be used."""
    if isinstance(name, torch.device):
        return name
    try:
        device = torch.device(name) if name else find_gpu() or torch.device("cpu")
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda, cuda:N or mps.")
    count = {"cuda": torch.cuda.device_count, "mps": torch.mps.device_count}.get(device.type)
    if count and (device.index or 0) >= count():
        raise InputError(f"There is no device {name}: torch sees {count()} GPUs. Use cpu.")
    return device


def find_gpu() -> torch.device | None:
    if torch.backends.mps.is_available():
        return None if device_fault(torch.device("mps")) else torch.device("mps")
    if why_no_gpu():
        return None
    first = _card_problems().index(None)
    return torch.device("cuda", first) if first else torch.device("cuda")


def why_no_gpu() -> str | None:
    """Return the cause and its cure, for a machine that has a GPU. This takes none of the GPU's memory."""
    if torch.backends.mps.is_available():
        fault = device_fault(torch.device("mps"))
        return fault and f"Apple's GPU fails its test ({fault}). Update macOS and torch."
    if platform.system() == "Darwin":
        return "torch cannot use this Mac's GPU. Update macOS, and use an arm64 build of Python."
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built for CPUs alone. Install a build with CUDA."
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return (
                f"torch {torch.__version__} finds no driver for CUDA {torch.version.cuda}. Update NVIDIA's "
                f"driver, and start a container with `--gpus all`. Or keep the driver: {_OTHER_BUILD}"
            )
    problems = _card_problems()
    return problems[0] if all(problems) else None


def _card_problems() -> list[str | None]:
    with warnings.catch_warnings(action="ignore"):
        cards, built_for = range(torch.cuda.device_count()), torch.cuda.get_arch_list()
        if torch.version.hip:
            return [None]
        return [why_unsupported(torch.cuda.get_device_capability(card), built_for) for card in cards]


def why_unsupported(capability: tuple[int, int], built_for: Sequence[str]) -> str | None:
    """A binary serves later cards of its own generation, and PTX (`compute_`) serves all later ones."""
    card = 10 * capability[0] + capability[1]
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(built_for)):
        if int(number) <= card and (kind == "compute" or int(number) // 10 == capability[0]):
            return None
    return f"The GPU is sm_{card}, and this torch is built for {', '.join(built_for)}. {_OTHER_BUILD}"


def device_fault(device: torch.device) -> str | None:
    """Return what goes wrong in a small forward and backward pass, compared with the CPU's."""
    try:
        for found, expected in zip(_small_pass(device), _small_pass(torch.device("cpu")), strict=True):
            if not (found - expected).abs().max() <= _TOLERANCE * expected.abs().max():  # or is NaN
                return "It computes wrong numbers."
    except Exception as error:  # Each layer between torch and the card raises its own.
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def _small_pass(device: torch.device) -> list[torch.Tensor]:
    random = torch.Generator().manual_seed(0)
    shapes = [(8, 8, 16, 16), (8, 8, 3, 3), (32, 8 * 14 * 14)]
    with torch.inference_mode(False), torch.enable_grad():
        images, kernel, weight = (
            torch.randn(x, generator=random).to(device).requires_grad_() for x in shapes
        )
        outputs = functional.linear(functional.conv2d(images, kernel).flatten(1), weight)
        gradients = torch.autograd.grad(outputs.square().mean(), [kernel, weight])
    return [values.detach().cpu() for values in (outputs, *gradients)]
