"""A search's own folder: its lock, and what it has to match to be continued."""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.files import check_version, write_text

SEARCH_VERSION = 1
_MANIFEST = "search.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees this lock as soon as its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ShiftuneError(
            f"The search {folder.name} is running in another process. Wait for it, or stop it."
        ) from None
    try:
        yield
    finally:
        lock.release()


def earlier_id(folder: Path, identity: Mapping[str, Any]) -> str | None:
    """The id of the search in this folder, if there is one. Refuses a search that has changed."""
    if not (folder / _MANIFEST).exists():
        return None
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    check_version(manifest["version"], SEARCH_VERSION, f"The search {folder.name}")
    for name, before in manifest["identity"].items():
        if (now := identity.get(name)) != before:
            change = "" if name.startswith("the content") else f" from {before} to {now}"
            raise InputError(
                f"The search {folder.name} exists, and {name} has changed{change}, so its trials would not "
                "compare. Change it back to continue, or give the spec a new name."
            )
    return manifest["id"]


def new_id(folder: Path, identity: Mapping[str, Any]) -> str:
    search_id = uuid.uuid4().hex
    write_text(
        folder / _MANIFEST, json.dumps({"version": SEARCH_VERSION, "id": search_id, "identity": identity})
    )
    return search_id
