"""Bringing the `model` section of a stored config up to date."""

from collections.abc import Mapping
from typing import Any

_KINDS_BY_RANK = {1: "vectors", 2: "series", 3: "images"}


def upgrade_model(model: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the section in today's form.

    A backbone that was fetched before backbones were checked says so. Later versions wrote such backbones
    too, so the section's keys tell this, and its version does not.
    """
    architecture = model.get("architecture")
    if isinstance(architecture, dict) and "width" in architecture and "checked" not in architecture:
        return model | {"architecture": architecture | {"checked": False}}
    return model


def implied_kind(model: Mapping[str, Any]) -> str:
    """Return the kind of input of a model that names none, or "" if no kind has its shape."""
    rank = len(model["input_shape"])
    if model["architecture"].get("tokenizes"):
        return "text"
    return "tables" if model["columns"] and rank not in (2, 3) else _KINDS_BY_RANK.get(rank, "")


def as_first_stored(model: dict[str, Any]) -> dict[str, Any]:
    """Return the section without the keys that opening it adds, as older checkpoints' names hashed it."""
    architecture = {key: x for key, x in model["architecture"].items() if (key, x) != ("checked", False)}
    return {key: x for key, x in model.items() if key != "kind"} | {"architecture": architecture}
