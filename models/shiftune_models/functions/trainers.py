"""What the libraries that own a training loop have in common: Lightning, and Hugging Face's Trainer."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from shiftune_models.functions.adapter import LoopAdapter


def count_batches(updates: int, batches_an_epoch: float, accumulated: int) -> int:
    """Return how many batches make so many updates. An epoch's last update may accumulate fewer."""
    if math.isinf(batches_an_epoch):
        return updates * accumulated
    epochs, rest = divmod(updates, math.ceil(batches_an_epoch / accumulated))
    return epochs * int(batches_an_epoch) + rest * accumulated


def add_to_optimizer(optimizer: Optimizer, adapter: LoopAdapter) -> None:
    """Let the adapter learn in the group with the highest rate. A new group would upset the scheduler."""
    group = max(optimizer.param_groups, key=lambda group: group.get("initial_lr", group["lr"]) or 0)
    group["params"].extend(adapter.parameters())
    if "param_names" in group:
        group["param_names"].extend(f"adapter.{name}" for name, _ in adapter.networks.named_parameters())


def labels_in(batch: Any) -> Tensor | None:
    """Return a source batch's class numbers, if they are where they usually are."""
    if isinstance(batch, Mapping):
        found = [batch[key] for key in ("labels", "label", "y", "target") if key in batch]
    else:
        found = list(batch[1:2]) if isinstance(batch, tuple | list) else []
    are_classes = found and isinstance(found[0], Tensor) and found[0].ndim == 1
    return found[0] if are_classes and not found[0].is_floating_point() else None
