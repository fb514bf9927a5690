"""The optimiser of a run: fused, with a learning rate that a CUDA graph can read."""

from typing import Any

import torch
from torch import Tensor, nn

from shiftune_models.configuration.recipe import Recipe


def build_optimizer(
    recipe: Recipe, body: list[nn.Parameter], rest: list[nn.Parameter], device: torch.device
) -> torch.optim.Optimizer:
    """`body` learns `backbone_lr_scale` times as fast as `rest`."""
    groups = [{"params": rest, "scale": 1.0}, {"params": body, "scale": recipe.backbone_lr_scale}]
    shared: dict[str, Any] = {"weight_decay": recipe.weight_decay, "fused": device.type != "meta"}
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, recipe.lr, betas=(recipe.momentum, 0.999), **shared)
    optimizer = torch.optim.SGD(groups, recipe.lr, momentum=recipe.momentum, **shared)
    # Fused SGD fails when some parameters get their first gradient late, as after a warm-up.
    for parameter in (*rest, *body):
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(lr * group["scale"])
        else:
            group["lr"] = lr * group["scale"]


def make_capturable(optimizer: torch.optim.Optimizer, device: torch.device) -> None:
    for group in optimizer.param_groups:
        group["lr"] = torch.zeros((), device=device)
        group["capturable"] = device.type == "cuda"
    optimizer._warned_capturable_if_run_uncaptured = True  # the first steps are, on purpose
