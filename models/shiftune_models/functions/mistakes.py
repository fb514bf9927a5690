"""Mistakes in a user's loop that would otherwise give a model which has silently not adapted."""

import weakref
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shiftune_models.errors import InputError

_STEPS_WITHOUT_ADAPTER = 50


class LoopError(InputError):
    """The function uses `Run` wrongly, so every trial would fail in the same way."""


def never_called() -> LoopError:
    return LoopError(
        "The loss never passes through the adapter. In each step, write `loss = adapter(loss)` before the "
        "backward pass. Call `run.adapt` after any training that is to do without it."
    )


class OptimiserWatch:
    """It follows a loop's first update of the model, to see that the adapter has a part in it."""

    def __init__(self, model: nn.Module) -> None:
        self.is_checked = False
        self._model = model
        self._optimised: set[int] = set()  # the ids of the parameters of every optimiser that has stepped
        self._updates = 0
        self._is_called = False
        self._awaits_gradient = False
        self._has_gradient = False
        # The hook is the whole process's, so it must neither outlive the watch nor keep it alive.
        own = weakref.WeakMethod(self._before_update)
        handle = register_optimizer_step_pre_hook(lambda optimizer, *_: (own() or _ignore)(optimizer))
        self.close = weakref.finalize(self, handle.remove)

    def _before_update(self, optimizer: Optimizer) -> None:
        held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        self._optimised |= held
        if held.isdisjoint(map(id, self._model.parameters())):
            return
        self._updates += 1
        if not self._is_called and self._updates >= _STEPS_WITHOUT_ADAPTER:
            raise never_called()

    def before_call(self, own: list[nn.Parameter]) -> None:
        """Check the first update, if it has been made. `own` are the parameters of the adapter's networks."""
        if not self._is_called:
            self._updates = 0
        self._is_called = True
        if not self._updates:
            return
        self.is_checked = True
        self.close()
        if self._awaits_gradient and not self._has_gradient:
            raise LoopError(
                "The loop drops what the adapter returns. Write `loss = adapter(loss)`, and run the backward "
                "pass from that."
            )
        if not self._optimised.issuperset(map(id, own)):
            raise LoopError(
                "The adapter's parameters are in no optimiser, so its networks would never learn. Make the "
                "optimiser after `run.adapt`, from `[*model.parameters(), *adapter.parameters()]`."
            )

    def expect_gradient(self, objective: Tensor) -> None:
        self._awaits_gradient = True
        objective.register_hook(lambda gradient: setattr(self, "_has_gradient", True))


def _ignore(*unused: Any) -> None:
    return
