"""Timing calls and commands against each other. They take turns, so that a busy minute falls on all alike."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from threadpoolctl import threadpool_limits

Work = Callable[[], object]
_SHIFT_FOUND = 3  # This exit status of `drift` is no failure.


def cpu_clock() -> float:
    """Return the CPU seconds of this process, and of the commands that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work: Work, clock: Callable[[], float] = cpu_clock) -> float:
    started = clock()
    work()
    return clock() - started


def in_turns(works: Mapping[str, Work], is_done: Callable[[list[float]], bool]) -> dict[str, list[float]]:
    """Return the CPU seconds of each work's turns. A work drops out once its turns so far are enough."""
    turns: dict[str, list[float]] = {name: [] for name in works}
    while waiting := [name for name, own in turns.items() if not own or not is_done(own)]:
        for name in waiting:
            turns[name].append(seconds(works[name]))
    return turns


def _run_python(*arguments: object) -> None:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode not in (0, _SHIFT_FOUND):
        raise RuntimeError(done.stderr)


def command(*arguments: object) -> Work:
    return partial(_run_python, "-m", "shiftune", *arguments)


def importing(modules: str) -> Work:
    return partial(_run_python, "-c", f"import {modules}")


@contextmanager
def in_empty_folder() -> Iterator[None]:
    """Work in a new folder with a home of its own, and on one thread, in commands too."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), threadpool_limits(1):
        settings = {"SHIFTUNE_HOME": str(Path(folder, "home")), "OMP_NUM_THREADS": "1"}
        with patch.dict(os.environ, settings):
            yield


def duration(value: float) -> str:
    """Return seconds to two digits, and short times in milliseconds."""
    amount, unit = (1000 * value, "ms") if value < 0.0995 else (value, "s")
    return f"{float(f'{amount:.2g}'):g} {unit}"
