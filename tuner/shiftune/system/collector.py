"""Python's garbage collector in a worker. Imports make millions of lasting objects to search in vain."""

import gc

_before: list[tuple[int, int, int]] = []


def collect_rarely() -> None:
    _before.append(gc.get_threshold())
    gc.set_threshold(100_000)


def collect_as_before() -> None:
    """Once the imports are done, since a trial's cycles may hold tensors."""
    while _before:
        gc.freeze()
        gc.set_threshold(*_before.pop())
