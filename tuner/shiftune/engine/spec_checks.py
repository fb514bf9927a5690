"""What can be checked of a spec without its data."""

from collections.abc import Sequence

from shiftune.selection.validators import find_validator
from shiftune.specs.space import Space
from shiftune.specs.spec import Spec
from shiftune_models.errors import InputError
from shiftune_models.methods import METHODS, check_needs
from shiftune_models.methods.user_code import load_code

DEFAULT_METHODS = ("dann", "cdan", "mcc")


def check_settings(spec: Spec) -> None:
    methods = methods_of(spec)
    find_validator(spec.selection.validator)
    Space(methods, None, spec.search.space)


def methods_of(spec: Spec) -> Sequence[str]:
    roles = list(spec.data.to_config().places())
    load_code(spec.code, spec.model.factory)
    methods = spec.method or (("l2t_ww",) if spec.model.teachers else DEFAULT_METHODS)
    adapting = [name for name in methods if METHODS.find(name).needs_source]
    if adapting and len(adapting) < len(methods):
        other = next(name for name in methods if name not in adapting)
        raise InputError(
            f"{adapting[0]} adapts from a source, and {other} learns from target labels, so their trials do "
            "not compare. Give each a search of its own."
        )
    for name in methods:
        check_needs(name, roles, spec.model.teachers)
    if adapting and not {"target", "target_validation", "target_train"} & set(roles):
        raise InputError("A search scores its trials on the target. Give data.target.")
    return methods
