"""What a config builds under this learner: its settings, its method and its optimiser."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe, recipe_with
from shiftune_models.configuration.settings import Choice, Range, Setting, declared, take
from shiftune_models.errors import InputError
from shiftune_models.inputs import KINDS
from shiftune_models.inputs.networks import find_backbone
from shiftune_models.methods import METHODS
from shiftune_models.methods.base import Method
from shiftune_models.methods.terms import TERMS_ON, Terms
from shiftune_models.nets.backbone import TUNED
from shiftune_models.nets.network import Network
from shiftune_models.training.preparation import PreparedData

# AdamW normalises its steps, and wants about a tenth of SGD's learning rate.
_ADAMW_LR_SCALE = 0.1


def gradient_settings(
    method: type[Method], model: ModelConfig | None, optimizer: str | None, tuned: bool
) -> dict[str, Setting]:
    """With the defaults and ranges that suit the method, its backbone and its optimiser."""
    tuned = tuned and method.needs_source  # a student learns as its paper has it
    terms = declared(Terms) | (TERMS_ON if tuned else {})
    if not method.needs_target:
        terms = {"lambda_target_label": terms["lambda_target_label"]} if method.needs_source else {}
    own, recipe = declared(method.Settings), declared(Recipe)
    if model:
        backbone = find_backbone(model)
        recipe |= {**declared(backbone.settings), **backbone.recipe}
        recipe |= {**TUNED, **backbone.tuned} if tuned else {}
    else:
        names = [name for kind in KINDS.values() for name in kind.augmentations]
        for each in (each for kind in KINDS.values() for each in kind.backbones.values()):
            recipe |= declared(each.settings)
        recipe |= recipe_with(augmentation={"allowed": Choice(dict.fromkeys(("none", *names)))})
    settings = own | recipe | dict(method.recipe) | {x: term for x, term in terms.items() if x not in own}
    is_adamw = (optimizer or settings["optimizer"].default) == "adamw"
    if is_adamw and isinstance(search := settings["lr"].search, Range):
        for_sgd = float(settings["lr"].default), search.low, search.high
        default, low, high = (round(x * _ADAMW_LR_SCALE, 12) for x in for_sgd)
        settings["lr"] = replace(settings["lr"], default=default, search=Range(low, high, log=True))
    return settings


def build_method(config: Config, network: Network, prepared: PreparedData, open_array: OpenArray) -> Method:
    found: Any = METHODS.find(config.method)
    terms, task = take(Terms, config.params), network.task.name
    if found.tasks and task not in found.tasks:
        raise InputError(f"The method {found.name} cannot do {task}. Choose another.")
    if (terms.lambda_mcc or terms.lambda_self_training) and task not in Terms.tasks:
        raise InputError(f"MCC and self-training cannot do {task}. Set their weights to 0.")
    teachers = [[teacher.build(open_array) for teacher in prepared.teachers]] if found.needs_teachers else []
    method = found(network, take(found.Settings, config.params), *teachers)
    method.terms = terms
    return method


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
