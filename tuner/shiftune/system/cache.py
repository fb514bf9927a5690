"""Who uses the home's prepared data, so that `clean` takes none of it from under them."""

import json
import uuid
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from shiftune.system.home import data_cache, home, search_folder
from shiftune_models.io.documents import check_version
from shiftune_models.io.files import locked, write_text

USES_VERSION = 1
_USERS, _GATE, _USES = "users", "gate", "cached.json"


@contextmanager
def using_cache(name: str | None = None, files: Set[str] = frozenset()) -> Iterator[Path | None]:
    """Gives its folder. Only a search makes one, and the `files` that it has used by the end are noted."""
    if name is None and not data_cache().is_dir():
        yield None
        return
    with ExitStack() as stack:
        with suppress(OSError):  # nobody can clean a home that is read-only
            (folder := data_cache() / _USERS).mkdir(parents=True, exist_ok=True)
            with FileLock(folder / _GATE):
                stack.callback((own := folder / f"{uuid.uuid4().hex}.lock").unlink, missing_ok=True)
                stack.enter_context(FileLock(own))
        try:
            yield data_cache()
        finally:
            if name:
                with suppress(OSError), locked(search_folder(name) / _USES):
                    document = {
                        "version": USES_VERSION,
                        "files": sorted({*files, *_noted(search_folder(name))}),
                    }
                    write_text(search_folder(name) / _USES, json.dumps(document))


@contextmanager
def holding_cache() -> Iterator[bool]:
    """Says whether it is free. Meanwhile, nothing starts to use it."""
    if not data_cache().is_dir():
        yield True
        return
    (folder := data_cache() / _USERS).mkdir(exist_ok=True)
    with FileLock(folder / _GATE):
        yield all(map(_is_stale, folder.glob("*.lock")))


def _is_stale(lock: Path) -> bool:
    with suppress(Timeout), FileLock(lock, timeout=0):
        lock.unlink(missing_ok=True)
        return True
    return False


def used_by_searches() -> set[str] | None:
    """None if any file may be. A search of version 1, or one that was killed, has not noted its own."""
    folders = [driver.parent for driver in (home() / "searches").glob("*/driver.json")]
    if not all((folder / _USES).is_file() for folder in folders):
        return None
    return {name for folder in folders for name in _noted(folder)}


def _noted(folder: Path) -> list[str]:
    if not (path := folder / _USES).is_file():
        return []
    stored = json.loads(path.read_bytes())
    check_version(stored["version"], USES_VERSION, str(path))
    return stored["files"]
