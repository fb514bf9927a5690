"""How a command ends: warnings and errors on standard error, and the exit status."""

import atexit
import gc
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shiftune_models.errors import InputError, ShiftuneError

WARNING, ERROR = "Warning: ", "Error: "


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def if_slow(say: Callable[[], None], seconds: float = 10) -> Iterator[None]:
    timer = threading.Timer(seconds, say)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # To the current stderr, which the live table replaces.
        note(WARNING * (record.levelno >= logging.WARNING) + record.getMessage())


@contextmanager
def as_command() -> Iterator[None]:
    # Imports make millions of lasting objects, and collecting among them takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for package in ("shiftune", "shiftune_models"):
        logging.getLogger(package).handlers = [_Warnings()]
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).propagate = False
    try:
        yield
    except (ShiftuneError, OSError) as error:
        note(f"{ERROR}{error}")
        sys.exit(2 if isinstance(error, InputError) else 1)


@contextmanager
def explaining_interruption(
    message: str = "Interrupted. Run the same command to continue the search.",
) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise ShiftuneError(message) from None
