"""What a config builds under this learner: its settings, its network, its adapter and its optimiser."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe, Terms, recipe_with
from shiftune_models.configuration.settings import Choice, Range, Setting, declared, take
from shiftune_models.data.domains import Labelled
from shiftune_models.errors import InputError
from shiftune_models.inputs import KINDS, trained_kind
from shiftune_models.inputs.networks import find_backbone
from shiftune_models.methods import METHODS
from shiftune_models.methods.adapter import Adapter, term_settings
from shiftune_models.methods.base import Method
from shiftune_models.methods.dsn import Autoencoder
from shiftune_models.methods.no_discriminator import Mcc
from shiftune_models.nets.backbone import TUNED
from shiftune_models.nets.network import Network
from shiftune_models.nets.normalisation import FixedNorm
from shiftune_models.training.gradient.optimizers import SGD, AdamW
from shiftune_models.training.preparation import PreparedData

# AdamW normalises its steps, and wants about a tenth of SGD's learning rate.
_ADAMW_LR_SCALE = 0.1


def gradient_settings(
    method: type[Method], model: ModelConfig | None, optimizer: str | None, tuned: bool
) -> dict[str, Setting]:
    """Return every setting, with the default and range that suit the method, backbone and optimiser."""
    tuned = tuned and method.needs_source  # A student learns as its paper has it.
    terms = term_settings(tuned)
    if not method.needs_target:
        terms = {"lambda_target_label": terms["lambda_target_label"]} if method.needs_source else {}
    own = declared(method.Settings)
    recipe = declared(Recipe)
    if model:
        backbone = find_backbone(model)
        recipe |= {**declared(backbone.settings), **backbone.recipe}
        recipe |= {**TUNED, **backbone.tuned} if tuned else {}
    else:
        names = [name for kind in KINDS.values() for name in kind.augmentations.transforms]
        for each in (each for kind in KINDS.values() for each in kind.networks.backbones.values()):
            recipe |= declared(each.settings)
        recipe |= recipe_with(augmentation={"allowed": Choice(dict.fromkeys(("none", *names)))})
    settings = own | recipe | dict(method.recipe) | {x: term for x, term in terms.items() if x not in own}
    lr = settings["lr"]
    if (optimizer or settings["optimizer"].default) == "adamw" and isinstance(lr.search, Range):
        for_sgd = float(lr.default), lr.search.low, lr.search.high
        default, low, high = (round(x * _ADAMW_LR_SCALE, 12) for x in for_sgd)
        settings["lr"] = replace(lr, default=default, search=Range(low, high, log=True))
    return settings


def set_input_norm(network: Network, labelled: Labelled, open_array: OpenArray) -> None:
    """Normalise inputs as trained weights expect, or else by the labelled data's own statistics."""
    model, norm = network.model, network.input_norm
    if model.last_blocks or not isinstance(norm, FixedNorm):  # Activations reach their blocks unchanged.
        return
    if not model.frozen and (model.pretrained or (model.factory and model.network.mean)):
        norm.fix_as(model.network)
    else:
        samples = model.trained_rows(open_array(labelled.digest))
        norm.measure(samples, labelled.training_rows, f"{labelled.digest}{model.offset}")


def build_adapter(config: Config, network: Network, prepared: PreparedData, open_array: OpenArray) -> Adapter:
    terms = take(Terms, config.params)
    if (terms.lambda_mcc or terms.lambda_self_training) and not Mcc.suits(network.task.name):
        raise InputError(f"MCC and self-training cannot do {network.task.name}. Set their weights to 0.")
    stored = prepared.teachers if METHODS.find(config.method).needs_teachers else ()
    teachers = [teacher.build(open_array) for teacher in stored]
    kind = trained_kind(config.model)
    autoencoder = Autoencoder(kind.networks.autoencoder, kind.views.as_image)
    return Adapter(config.method, config.params, network, teachers, autoencoder)


def build_optimizer(
    recipe: Recipe, body: list[nn.Parameter], rest: list[nn.Parameter], device: torch.device
) -> torch.optim.Optimizer:
    """`body` learns `backbone_lr_scale` times as fast as `rest`."""
    groups = [{"params": rest, "scale": 1.0}, {"params": body, "scale": recipe.backbone_lr_scale}]
    shared: dict[str, Any] = {"weight_decay": recipe.weight_decay, "fused": device.type != "meta"}
    if recipe.optimizer == "adamw":
        return AdamW(groups, recipe.lr, betas=(recipe.momentum, 0.999), **shared)
    optimizer = SGD(groups, recipe.lr, momentum=recipe.momentum, **shared)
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
    optimizer._warned_capturable_if_run_uncaptured = True  # The first steps run uncaptured on purpose.
