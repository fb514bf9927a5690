"""The methods, by name."""

from collections.abc import Sequence
from typing import TypeVar

from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import Params
from shiftune_models.errors import InputError
from shiftune_models.methods.adda import Adda
from shiftune_models.methods.base import Algorithm, Unused
from shiftune_models.methods.cdan import Cdan
from shiftune_models.methods.dann import Dann
from shiftune_models.methods.discrepancy import Coral, Dan, Jan
from shiftune_models.methods.dsn import Dsn
from shiftune_models.methods.l2t_ww import L2tWw
from shiftune_models.methods.mada import Mada
from shiftune_models.methods.matching import FeatureMatching, Scratch
from shiftune_models.methods.mcc import Mcc
from shiftune_models.methods.simple import (
    Centroid,
    Discriminant,
    Ensemble,
    Linear,
    Names,
    Propagation,
    Tfidf,
    Trees,
)
from shiftune_models.methods.source_only import SourceOnly
from shiftune_models.methods.terms import UNUSED_TERMS
from shiftune_models.methods.weighted_mada import WeightedMada
from shiftune_models.registry import Registry

_ADAPTING = (SourceOnly, Dann, Dsn, Mada, WeightedMada, Cdan, Adda, Dan, Jan, Coral, Mcc)
_SIMPLE = (Linear, Trees, Centroid, Propagation, Discriminant, Names, Tfidf, Ensemble)
_CURE = "For your own, name its file in the spec's `code`, or with `train --code`."
METHODS = Registry[type[Algorithm]](
    "method", *_ADAPTING, *_SIMPLE, Scratch, FeatureMatching, L2tWw, cure=_CURE
)

M = TypeVar("M", bound=type[Algorithm])


def register(method: M) -> M:
    """A class decorator that makes a method known by its `name`.

    >>> @register
    ... class Plain(Method):
    ...     name = "plain"
    """
    return METHODS.add(method)


def unused_settings(method: str) -> Unused:
    return {**UNUSED_TERMS, **vars(METHODS.find(method)).get("unused", {})}


def warmup_of(method: str, params: Params) -> float:
    return max((float(params[name]) for name in METHODS.find(method).warmups), default=0)


def packages_for(config: Config) -> set[str]:
    methods = [config.method, *(member.method for member in config.members)]
    return {package for name in methods if name in METHODS for package in METHODS[name].packages}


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
