"""The home, which is the folder that holds shiftune's state, and the names of searches."""

import json
import os
import re
from pathlib import Path
from typing import Any

from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.errors import InputError
from shiftune_models.io.documents import check_version


def home() -> Path:
    return Path(os.path.expanduser(os.environ.get("SHIFTUNE_HOME") or ".shiftune")).resolve()


def data_cache() -> Path:
    return home() / "data"


def search_folder(name: str) -> Path:
    return home() / "searches" / check_name(name)


def pictures_folder(name: str, search_id: str) -> Path:
    """Return where pictures of samples stay when MLflow is on another machine."""
    return search_folder(name) / search_id / "pictures"


def log_file(name: str) -> Path:
    return search_folder(name) / "progress.log"


def read_record(path: Path, version: int) -> dict[str, Any]:
    """Return one of the home's JSON files without its version, or nothing if there is no such file."""
    if not path.exists():
        return {}
    record = json.loads(path.read_bytes())
    check_version(record.pop("version"), version, str(path))
    return record


def check_name(name: str) -> str:
    """Refuse a name that is not safe in paths and in MLflow's queries."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(
            f"{name!r} cannot name a search. Use up to 64 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit."
        )
    return name


def full_name(name: str, search_id: str) -> str:
    """Return NAME@ID, which means the same search on any machine."""
    return f"{name}@{search_id[:SHOWN_ID]}"


def split_reference(reference: str) -> tuple[str, str | None]:
    """Split NAME or NAME@ID. The start of an id will do."""
    name, at, search_id = reference.partition("@")
    check_name(name)
    if at and not re.fullmatch(r"[0-9a-fA-F]{1,32}", search_id):
        raise InputError(
            f"{reference!r} cannot name a search. After the @ comes its id, as in {name}@3fa85f64."
        )
    return name, search_id.lower() or None


def check_reference(reference: str) -> str:
    split_reference(reference)
    return reference
