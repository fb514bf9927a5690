"""The methods, by name."""

from shiftune_models.errors import unknown_name
from shiftune_models.methods.base import Method
from shiftune_models.methods.dann import Dann
from shiftune_models.methods.source_only import SourceOnly

METHODS: dict[str, type[Method]] = {method.name: method for method in (SourceOnly, Dann)}


def find_method(name: str) -> type[Method]:
    if name not in METHODS:
        raise unknown_name("method", name, METHODS)
    return METHODS[name]
