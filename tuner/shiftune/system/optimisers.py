"""Torch's optimisers, without its compiler. Importing that takes as long as importing torch."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import SGD, Adam, Optimizer


def spare_the_compiler() -> None:
    """Their methods import it only to tell it to keep out, so those wrappers go. No arithmetic changes.

    This cannot be undone, so it is for shiftune's own workers.
    """
    if "torch._dynamo" in sys.modules:
        return
    for name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict"):
        if plain := _unwrapped(getattr(Optimizer, name)):
            setattr(Optimizer, name, plain)
    for kind in (SGD, Adam):  # AdamW inherits its step
        if plain := _unwrapped(kind.step):
            kind.step = _with_grad_mode(plain)  # type: ignore[method-assign]


def _unwrapped(method: Any) -> Callable[..., Any] | None:
    return getattr(method, "__wrapped__", None) if "_dynamo" in method.__code__.co_names else None


def _with_grad_mode(step: Callable[..., Any]) -> Callable[..., Any]:
    """The other thing that a step's wrapper does."""

    @functools.wraps(step)
    def wrapped(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with torch.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return wrapped
