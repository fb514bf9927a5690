"""Ending a search in good order on Ctrl-C and SIGTERM."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_GRACE_SECONDS = 15


@contextmanager
def catching_signals() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second signal raises KeyboardInterrupt.

    So does a long wait: a service manager's signal ends Ray too, and Tune would wait for it for ever.
    """
    asked = threading.Event()
    deadline = threading.Timer(_GRACE_SECONDS, os.kill, (os.getpid(), signal.SIGINT))
    deadline.daemon = True

    def ask_to_stop(number: int, frame: Any) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()
        deadline.start()

    with handling(ask_to_stop, signal.SIGINT, signal.SIGTERM):
        try:
            yield asked
        finally:
            deadline.cancel()


@contextmanager
def handling(handler: Any, *numbers: signal.Signals) -> Iterator[None]:
    """Install `handler` for these signals meanwhile, if this is the main thread, which alone can."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)
