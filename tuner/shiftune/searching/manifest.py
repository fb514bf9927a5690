"""What a search has to match to be continued. Its study keeps this."""

import uuid
from collections.abc import Mapping
from typing import Any

from shiftune_models.errors import InputError
from shiftune_models.files import check_version

SEARCH_VERSION = 1


def new_manifest(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": SEARCH_VERSION, "id": uuid.uuid4().hex, "identity": dict(identity)}


def check_unchanged(name: str, manifest: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    check_version(manifest["version"], SEARCH_VERSION, f"The search {name}")
    for key, before in manifest["identity"].items():
        if (now := identity.get(key)) != before:
            change = "" if key.startswith(("the content", "the MLflow")) else f" from {before} to {now}"
            raise InputError(
                f"The search {name} exists, and {key} has changed{change}, so its trials would not "
                "compare. Change it back to continue, or give the spec a new name."
            )
