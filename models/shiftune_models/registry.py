"""The implementations of one base class, by their `name`."""

import pkgutil
from collections import UserDict
from typing import Any, TypeVar

from shiftune_models.errors import InputError, unknown_name

T = TypeVar("T")


class Registry(UserDict[str, T]):
    def __init__(self, what: str, *built_in: Any, cure: str = "", **places: Any) -> None:
        """`places` name further entries as module:attribute. Each is imported when it is asked for."""
        super().__init__({entry.name: entry for entry in built_in} | places)
        self._what, self._cure, self.built_in = what, cure, dict(self.data)

    def __getitem__(self, name: str) -> T:
        entry = self.data[name]
        if isinstance(entry, str):
            self.data[name] = pkgutil.resolve_name(entry)
        return self.data[name]

    def add(self, entry: Any) -> Any:
        name = getattr(entry, "name", "")
        if not (name.isidentifier() and name.islower()) or self.built_in.get(name, entry) is not entry:
            title = getattr(entry, "__name__", entry)
            raise InputError(f"Give {title} a `name` of its own, in lower case, such as my_{self._what}.")
        self[name] = entry
        return entry

    def find(self, name: str) -> T:
        if name not in self:
            raise InputError(f"{unknown_name(self._what, name, self)} {self._cure}".strip())
        return self[name]
