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


def search_folder(name: str) -> Path:
    return home() / "searches" / check_name(name)


def log_file(name: str) -> Path:
    return search_folder(name) / "progress.log"
