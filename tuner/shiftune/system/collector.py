"""Python's garbage collector, during imports. They make millions of lasting objects to search in vain."""

import gc

_before: list[tuple[int, int, int]] = []


def collect_rarely() -> None:
    """For shiftune's own processes: its workers and commands."""
    _before.append(gc.get_threshold())
    gc.set_threshold(2_000_000)


def collect_as_before() -> None:
    """Once the imports are done, since cycles may then hold arrays. What exists by now is left alone."""
    while _before:
        gc.freeze()
        gc.set_threshold(*_before.pop())
