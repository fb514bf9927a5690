"""Where state lives."""

import os
import re
from pathlib import Path

from shiftune_models.errors import InputError


def home() -> Path:
    return Path(os.path.expanduser(os.environ.get("SHIFTUNE_HOME") or ".shiftune")).resolve()


def data_cache() -> Path:
    return home() / "data"


def check_name(name: str) -> str:
    """A search's name goes into paths and MLflow queries."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(
            f"{name!r} cannot name a search. Use up to 64 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit."
        )
    return name


def split_reference(reference: str) -> tuple[str, str | None]:
    """NAME or NAME@ID, where the start of an id will do."""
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


def search_folder(name: str) -> Path:
    return home() / "searches" / check_name(name)


def pictures_folder(name: str, search_id: str) -> Path:
    """For those that show samples, where MLflow is on another machine."""
    return search_folder(name) / search_id / "pictures"


def log_file(name: str) -> Path:
    return search_folder(name) / "progress.log"
