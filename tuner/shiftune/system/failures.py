"""Failures that pass, or that the user can mend: a server that is away, and a full disk."""

import errno
import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from shiftune.system.urls import first_line

logger = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_SECONDS = 120.0
WHILE = "while "
# The system, SQLite and PostgreSQL each have their own code for a full disk.
_FULL = {
    "errno": (errno.ENOSPC, errno.EDQUOT),
    "sqlite_errorcode": (sqlite3.SQLITE_FULL,),
    "sqlstate": ("53100",),
}


def with_retries(
    action: Callable[[], T], passing: tuple[type[Exception], ...], server: str, seconds: float = RETRY_SECONDS
) -> T:
    """Repeat `action` while it raises one of the `passing` errors, for `seconds` after it first does."""
    try:
        return action()
    except passing as error:
        if not seconds:
            raise
        logger.warning("Waiting up to %.0f minutes for %s: %s", seconds / 60, server, first_line(error))
    import tenacity  # slow to import

    retry = tenacity.retry_if_exception_type(passing)
    stop = tenacity.stop_after_delay(seconds)
    return tenacity.Retrying(retry=retry, stop=stop, wait=tenacity.wait_fixed(1), reraise=True)(action)


@contextmanager
def doing(step: str) -> Iterator[None]:
    """Note on any error what was being done, such as "writing the report", for its traceback or message."""
    try:
        yield
    except Exception as error:
        error.add_note(f"{WHILE}{step}")
        raise


def is_full_disk(error: BaseException | None) -> bool:
    while error is not None:
        if any(getattr(error, attribute, None) in codes for attribute, codes in _FULL.items()):
            return True
        error = error.__cause__ or error.__context__
    return False
