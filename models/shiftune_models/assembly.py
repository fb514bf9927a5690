"""From a config to its settings, network and method."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from shiftune_models.config import Config, ModelConfig
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.methods import find_method
from shiftune_models.methods.base import Method
from shiftune_models.methods.terms import TERMS_ON, Terms
from shiftune_models.nets.catalogue import find_backbone
from shiftune_models.nets.classifier import Classifier
from shiftune_models.nets.teacher import Teacher
from shiftune_models.recipe import Recipe
from shiftune_models.runtime import has_bf16
from shiftune_models.settings import Range, Setting, declared, take

# AdamW normalises its steps, and wants about a tenth of SGD's learning rate.
_ADAMW_LR_SCALE = 0.1


def settings_for(
    method: str, model: ModelConfig, optimizer: str | None = None, tuned: bool = False
) -> dict[str, Setting]:
    """Every setting of a run, with the defaults and ranges that suit its method, backbone and optimiser.

    A search that names no method is `tuned`: it takes what works best, in place of what was published.
    """
    found, backbone = find_method(method), find_backbone(model)
    terms = declared(Terms) | (TERMS_ON if tuned else {})
    if not found.needs_target:
        terms = {"lambda_target_label": terms["lambda_target_label"]} if found.needs_source else {}
    own = declared(found.Settings)
    recipe = {**declared(Recipe), **backbone.recipe, **(backbone.tuned if tuned else {}), **found.recipe}
    settings = own | recipe
    settings |= {name: term for name, term in terms.items() if name not in own}
    is_adamw = (optimizer or recipe["optimizer"].default) == "adamw"
    if is_adamw and isinstance(search := settings["lr"].search, Range):
        default, low, high = (
            round(float(x) * _ADAMW_LR_SCALE, 12) for x in (settings["lr"].default, search.low, search.high)
        )
        settings["lr"] = replace(settings["lr"], default=default, search=Range(low, high, log=True))
    return settings


def completed(config: Config) -> Config:
    """With its params checked, and defaults for any that it leaves out."""
    optimizer = take(Recipe, config.params).optimizer if "optimizer" in config.params else None
    settings = settings_for(config.method, config.model, optimizer)
    for name in config.params:
        if name not in settings:
            raise unknown_name(f"setting of {config.method}:", name, settings)
    params = {
        name: item.check(name, config.params.get(name, item.default)) for name, item in settings.items()
    }
    if params["batch_norm"] == "per_domain" and not find_method(config.method).needs_target:
        params["batch_norm"] = "joint"  # there is only one domain
    return replace(config, params=params)


def with_precision(config: Config, device: torch.device) -> Config:
    """`auto` is bf16 for a network that reads images, where the device has it.

    Vectors stay in float32: their networks are too small to gain, and a table's values would lose digits.
    """
    if config.train.precision != "auto":
        return config
    precision = "bf16" if len(config.model.trained_shape) == 3 and has_bf16(device) else "fp32"
    return replace(config, train=replace(config.train, precision=precision))


def check_needs(method: str, roles: Sequence[str], teachers: Sequence[str]) -> None:
    """Refuse a method that the data cannot serve. `roles` are the kinds of data that are given."""
    found = find_method(method)
    if found.needs_source and "source" not in roles:
        raise InputError(f"The method {method} needs labelled data to adapt from. Give data.source.")
    if found.needs_target and "target" not in roles:
        raise InputError(f"The method {method} needs unlabelled data to adapt to. Give data.target.")
    if not found.needs_source and "target_train" not in roles:
        raise InputError(f"The method {method} learns from target labels. Give them as data.target_train.")
    if not found.needs_source and "source" in roles:
        raise InputError(
            f"The method {method} does not train on data.source. Leave it out, or train a model on it and "
            "list that in model.teachers."
        )
    if found.needs_teachers and not teachers:
        raise InputError(
            f"The method {method} needs model.teachers: a list of backbone names or trained model folders."
        )
    if found.needs_source and teachers:
        raise InputError(f"The method {method} has no use for model.teachers. Leave them out, or use l2t_ww.")


def build_network(config: Config, class_count: int, backbone_weights: bytes | None = None) -> Classifier:
    """From a completed config. It needs no method, so a model opens without its method's code."""
    return Classifier(config.model, take(Recipe, config.params), class_count, backbone_weights)


def build_method(config: Config, network: Classifier, teachers: Sequence[Teacher] = ()) -> Method:
    found = find_method(config.method)
    method = found(network, take(found.Settings, config.params), *[teachers] * found.needs_teachers)
    method.terms = take(Terms, config.params)
    return method
