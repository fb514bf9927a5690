"""Turning documents into typed dataclasses, and back. Production machines need not have pydantic."""

import json
from dataclasses import MISSING, field, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin

from shiftune_models.errors import InputError, unknown_name


def optional(default: Any, **options: Any) -> Any:
    """Return a field that is written only where it differs from its default, which keeps configs short."""
    return field(default=default, metadata={"optional": True}, **options)


def to_document(value: Any) -> Any:
    """Return nested dataclasses as the dicts and lists of JSON."""

    def written(part: Any) -> dict[str, Any]:
        kept = [x for x in fields(part) if not x.metadata or getattr(part, x.name) != x.default]
        return {x.name: getattr(part, x.name) for x in kept}

    return json.loads(json.dumps(value, default=written))


def build(kind: Any, value: Any, where: str) -> Any:
    """Return `value` as the annotated type `kind`. An error names the key, starting from `where`."""
    if isinstance(kind, UnionType):
        first, *others = get_args(kind)
        listing = next((other for other in others if get_origin(other) is tuple), first)
        return None if value is None else build(listing if type(value) is list else first, value, where)
    plain = get_origin(kind) or kind
    exact = dict if is_dataclass(kind) else plain
    accepted = {float: (int, float), tuple: (list, tuple)}.get(plain, (exact,))
    if type(value) not in accepted:
        raise InputError(f"{where} must be of type {accepted[0].__name__}, not {type(value).__name__}.")
    if plain is tuple:
        return tuple(build(get_args(kind)[0], entry, f"Each of {where}") for entry in value)
    if not is_dataclass(kind):
        return plain(value)
    known = {item.name: item for item in fields(kind)}
    for key in value:
        if key not in known:
            raise unknown_name(f"key in {where}:", key, known)
    for key, item in known.items():
        if key not in value and item.default is MISSING and item.default_factory is MISSING:
            raise InputError(
                f"{where}.{key} is missing. `shiftune best NAME -o FILE` writes a complete config."
            )
    return plain(**{key: build(known[key].type, entry, f"{where}.{key}") for key, entry in value.items()})
