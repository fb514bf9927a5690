"""Who uses the home's prepared data, so that `clean` takes none of it from under them.

Each user holds a lock file of its own. A user adds its file, and `clean` works, only while holding the gate.
"""

import json
import uuid
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from shiftune.system.home import data_cache, home, read_record, search_folder
from shiftune_models.errors import ShiftuneError
from shiftune_models.io.files import locked, write_text

USES_VERSION = 1
_USERS, _GATE, _USES = "users", "gate", "cached.json"


@contextmanager
def using_cache(name: str | None = None, files: Set[str] = frozenset()) -> Iterator[Path | None]:
    """Yield the cache's folder, which only a search creates. At the end, note which `files` it has used."""
    if name is None and not data_cache().is_dir():
        yield None
        return
    with ExitStack() as stack:
        own_lock = data_cache() / _USERS / f"{uuid.uuid4().hex}.lock"
        with suppress(OSError), FileLock(own_lock.with_name(_GATE)):  # Nobody can clean a read-only home.
            stack.callback(own_lock.unlink, missing_ok=True)
            stack.enter_context(FileLock(own_lock))
        if name:
            stack.callback(_note_uses, search_folder(name) / _USES, files)
        yield data_cache()


def _note_uses(path: Path, files: Set[str]) -> None:
    with suppress(OSError), locked(path):
        used = sorted({*files, *read_record(path, USES_VERSION).get("files", [])})
        write_text(path, json.dumps({"version": USES_VERSION, "files": used}))


@contextmanager
def holding_cache() -> Iterator[None]:
    """Refuse a cache that is in use, and keep anything from starting to use it."""
    if not data_cache().is_dir():
        yield
        return
    with FileLock(data_cache() / _USERS / _GATE):
        for lock in (data_cache() / _USERS).glob("*.lock"):
            try:
                with FileLock(lock, timeout=0):
                    lock.unlink(missing_ok=True)  # Its user was killed.
            except Timeout:
                raise ShiftuneError(
                    "A search or another command is using the prepared data. Clean when it has ended."
                ) from None
        yield


def used_by_searches() -> set[str] | None:
    """Return the files that this home's searches use, or None if one has not noted them, as after a kill."""
    drivers = (home() / "searches").glob("*/driver.json")
    records = [read_record(driver.with_name(_USES), USES_VERSION) for driver in drivers]
    return {name for record in records for name in record["files"]} if all(records) else None
