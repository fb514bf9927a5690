"""The methods, by name, and what a search asks about them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from shiftune_models.configuration.recipe import role_of
from shiftune_models.configuration.settings import Params, Role, Setting, declared, with_role
from shiftune_models.errors import InputError
from shiftune_models.methods import simple
from shiftune_models.methods.adda import Adda
from shiftune_models.methods.base import Algorithm, Unused
from shiftune_models.methods.dann import Cdan, Dann
from shiftune_models.methods.dsn import Dsn
from shiftune_models.methods.l2t_ww import L2tWw
from shiftune_models.methods.mada import Mada, WeightedMada
from shiftune_models.methods.matched import Matched
from shiftune_models.methods.matching import FeatureMatching, Scratch
from shiftune_models.methods.no_discriminator import Coral, Dan, Jan, Mcc, SourceOnly
from shiftune_models.methods.refit import Refit
from shiftune_models.registry import Registry

METHODS = Registry[type[Algorithm]](
    "method",
    *(SourceOnly, Dann, Dsn, Mada, WeightedMada, Cdan, Adda, Dan, Jan, Coral, Mcc),
    *simple.METHODS,
    Refit,
    Matched,
    *(Scratch, FeatureMatching, L2tWw),
    cure="For your own, name its file in the spec's `code`, or with `train --code`.",
)
_SELF_TRAINING = ("self_training_threshold", "self_training_warmup", "self_training_guard", "use_names")
_UNUSED_TERMS = {("lambda_mcc", 0): ("mcc_temperature",), ("lambda_self_training", 0): _SELF_TRAINING}

M = TypeVar("M", bound=type[Algorithm])


def register(method: M) -> M:
    """Make a method known by its `name`. This is a class decorator.

    >>> @register
    ... class Plain(Method):
    ...     name = "plain"
    """
    return METHODS.add(method)


def unused_settings(method: str) -> Unused:
    return {**_UNUSED_TERMS, **vars(METHODS.find(method)).get("unused", {})}


def with_roles(method: str, settings: Mapping[str, Setting]) -> dict[str, Setting]:
    """Give each of a method's settings its role. One that replaces a shared setting keeps that one's."""
    warmups = METHODS.find(method).warmups
    roles = {
        name: Role.WARMUP if name in warmups else x.role or role_of(name) for name, x in settings.items()
    }
    return {name: replace(each, role=roles[name]) for name, each in settings.items()}


def warmup_of(method: str, params: Params) -> float:
    """Return the share of a run for which the method holds its adaptation back."""
    own = with_roles(method, declared(METHODS.find(method).Settings))
    return max((float(params[name]) for name in with_role(own, Role.WARMUP)), default=0)


def check_needs(method: str, roles: Sequence[str], teachers: Sequence[str]) -> None:
    """Refuse a method that the data cannot serve. `roles` are the kinds of data that are given."""
    found = METHODS.find(method)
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
