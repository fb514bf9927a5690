"""Bringing a stored config, and a model's description, up to date.

A key that a later version added defaults to the earlier behaviour, so most old documents need no change.
"""

from collections.abc import Mapping
from typing import Any

from shiftune_models.migrations.backbones import upgrade_model


def upgrade_config(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config's sections in today's form, without its version."""
    sections = dict(document)
    version = sections.pop("version")
    if isinstance(sections.get("model"), dict):
        sections["model"] = upgrade_model(sections["model"], version)
    return sections


def upgrade_description(document: Mapping[str, Any]) -> dict[str, Any]:
    """Add the model and the task, which the first release left out: it had only networks that classify."""
    return {"model": "network", "task": "classification", **document}
