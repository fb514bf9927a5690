"""Making a new SQLite database in memory. On a disk, each of a schema's hundreds of steps waits for it."""

import logging
import os
import sqlite3
import tempfile
import uuid
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from shiftune.system.urls import SQLITE

logger = logging.getLogger(__name__)


def create_if_missing(file: Path, create: Callable[[str], object]) -> None:
    """Have `create` fill a database, given its URI. The file appears whole, and never replaces another.

    Where this fails, as on a disk without hard links, opening the file creates it or explains why not.
    """
    if os.path.lexists(file):
        return
    name = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".new-", dir=file.parent) as folder,
            closing(sqlite3.connect(name, uri=True)) as memory,
        ):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about the pool
                create(f"{SQLITE}{name}&uri=true&check_same_thread=false")
            with closing(sqlite3.connect(Path(folder, file.name))) as copy:
                memory.backup(copy)
            os.link(Path(folder, file.name), file)
    except Exception:
        logger.debug("%s was not made in memory.", file, exc_info=True)
