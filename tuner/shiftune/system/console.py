"""How a command ends: warnings and errors on standard error, and the exit status."""

import atexit
import gc
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shiftune.system.failures import WHILE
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
        # The live table replaces stderr, so a handler that holds the stream would write past it.
        note(WARNING * (record.levelno >= logging.WARNING) + record.getMessage())


@contextmanager
def as_command(name: str | None = None) -> Iterator[None]:
    """Show warnings and errors plainly. `name` is what an error calls this process, if not the command."""
    # Imports make millions of lasting objects, and collecting among them takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # By default, OpenBLAS's idle threads spin for 2**28 cycles, a large part of a short command's CPU time.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    for package in ("shiftune", "shiftune_models"):
        logging.getLogger(package).handlers = [_Warnings()]
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).propagate = False
    try:
        yield
    except ShiftuneError as error:
        note(f"{ERROR}{error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if not isinstance(error, OSError):  # It is a bug, and a report of it needs the traceback.
            traceback.print_exc()
        typed = " ".join(["shiftune", *sys.argv[1:2]])
        note(f"{ERROR}{name or f'`{typed}`'} failed {_step_of(error)}: {str(error) or type(error).__name__}")
        sys.exit(1)


def _step_of(error: Exception) -> str:
    """Return the innermost step that was noted with `doing`, or else the last function of ours that ran."""
    steps = [text for text in getattr(error, "__notes__", ()) if text.startswith(WHILE)]
    if steps:
        return steps[0]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    last = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith("shiftune")][-1]
    return f"in {last.f_globals['__name__']}.{last.f_code.co_qualname}"


@contextmanager
def explaining_interruption(
    message: str = "Interrupted. Run the same command to continue the search.",
) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise ShiftuneError(message) from None
