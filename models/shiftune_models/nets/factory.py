"""A user's own network, built by a function that a config names. None runs unless the user allowed it."""

import importlib
import logging
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.configuration.config import FACTORY_NAME
from shiftune_models.configuration.model import Architecture, ModelConfig
from shiftune_models.errors import InputError, first_words, listed
from shiftune_models.nets.checks import checked
from shiftune_models.nets.runtime import RandomStream

logger = logging.getLogger(__name__)

ALLOWANCE = "SHIFTUNE_ALLOW_FACTORY"
FACTORIES: dict[str, Callable[..., nn.Module]] = {}  # those that are allowed, and imported


def admit(model: ModelConfig, allowed: str | None) -> None:
    """Import the model's factory, if it has one. `allowed` or the environment has to name it."""
    name = model.factory
    if name is None:
        return
    if not re.fullmatch(FACTORY_NAME, name):
        raise InputError(f"The factory {name!r} is not a name like my_module:my_function. Correct it.")
    if name != allowed and name not in map(str.strip, os.environ.get(ALLOWANCE, "").split(",")):
        raise InputError(
            f"This network is built by the Python function {name}. If you trust it, allow it with "
            f"--allow-factory {name} (allow_factory in Python), or with {ALLOWANCE}={name}."
        )
    module, _, function = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        importlib.invalidate_caches()
        FACTORIES[name] = getattr(importlib.import_module(module), function)
    except Exception as error:  # the user's own code
        raise InputError(
            f"Cannot import the factory {name} ({type(error).__name__}: {first_words(error)}). Its module "
            "has to be in the current folder, installed, or on PYTHONPATH."
        ) from error


class OwnNetwork(nn.Module):
    """A user's network. It stays in torch's usual memory layout, which `view` relies on."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        name = str(architecture.name)
        try:
            self.own = FACTORIES[name](**architecture.args or {})
        except Exception as error:  # the user's own code
            cause = f"{type(error).__name__}: {first_words(error)}"
            raise InputError(f"The factory {name} failed ({cause}). Check it, and model.args.") from error
        if not isinstance(self.own, nn.Module):
            raise InputError(f"The factory {name} has to return a torch.nn.Module.")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda x: fn(x).clone(memory_format=torch.contiguous_format), recurse)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.own(inputs.clone(memory_format=torch.contiguous_format))
        if not isinstance(features, Tensor):
            raise TypeError(f"its output is a {type(features).__name__}, not one tensor of features")
        return features.mean((2, 3)) if features.ndim == 4 else features.reshape(inputs.shape[0], -1)

    def start_from(self, file: str) -> None:
        """Load weights. The file may hold more, such as a classifier's head, but nothing may be missing."""
        state = _read_weights(Path(file))
        try:
            missing, unused = self.own.load_state_dict(state, strict=False)
        except RuntimeError as error:
            raise InputError(
                f"{file} does not fit the network: {first_words(error)} Check model.args."
            ) from None
        if missing:
            raise InputError(
                f"{file} lacks {len(missing)} of the network's tensors, such as {missing[0]!r}, and holds "
                f"{min(unused or state, default='nothing')!r}. Save the state_dict of the factory's network."
            )
        if unused:
            logger.warning("The network has no use for %s in %s.", listed(unused, 4), file)


def _read_weights(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise InputError(f"There are no weights at {file}. Correct model.weights.")
    try:
        if file.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(file)
        state = torch.load(file, "cpu", weights_only=True)
        state = next((state[x] for x in ("state_dict", "model_state_dict", "model") if x in state), state)
        nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")  # from DataParallel
        return state
    except Exception as error:  # of a pickle, a zip or a header
        raise InputError(
            f"Cannot read {file} as plain weights. Save them with torch.save(network.state_dict(), FILE), or "
            "as .safetensors."
        ) from error


def build_own(model: ModelConfig, cure: str) -> tuple[ModelConfig, bytes]:
    """Return the model with the width of its features, and its starting weights."""
    with RandomStream(0, torch.device("cpu")).active(), torch.no_grad():
        network = OwnNetwork(model.network)
        shape = (2, *model.input_shape)
        if model.weights:
            network.start_from(model.weights)
        try:
            (width,) = network.eval()(torch.zeros(shape)).shape[1:]
        except Exception as error:
            problem = f"fails on a batch of shape {shape} ({first_words(error)})"
            raise InputError(f"The network of {model.factory} {problem}. {cure}") from error
    return checked(model, replace(model.network, width=width), network, lambda: OwnNetwork(model.network))
