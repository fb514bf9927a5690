"""Waiting for a server that is away."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from shiftune.urls import first_line

logger = logging.getLogger(__name__)

T = TypeVar("T")
PATIENCE_SECONDS = 120.0
_PAUSE_SECONDS = 1


def patiently(
    action: Callable[[], T],
    passing: tuple[type[Exception], ...],
    server: str,
    seconds: float = PATIENCE_SECONDS,
) -> T:
    """Repeat `action` while it raises one of the `passing` errors, for at most `seconds`."""
    deadline = None
    while True:
        try:
            return action()
        except passing as error:
            if deadline is None and seconds:
                logger.warning(
                    "Waiting up to %.0f minutes for %s: %s", seconds / 60, server, first_line(error)
                )
            deadline = deadline or time.monotonic() + seconds
            if time.monotonic() >= deadline:
                raise
        time.sleep(_PAUSE_SECONDS)
