"""Contenders take turns, each in a process of its own, so that a busy minute falls on all alike."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

STEPS = 20  # a turn
_WARM_UP_TURNS = 2


class Turns:
    """After each turn, a contender says how long that took, and waits for the next."""

    def __init__(self):
        self._steps, self._started = 0, time.perf_counter()
        self._end_turn()

    def step_done(self):
        self._steps += 1
        if self._steps % STEPS == 0:
            self._end_turn()

    def _end_turn(self):
        print(time.perf_counter() - self._started, flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self._started = time.perf_counter()


def take_turns(commands, rounds):
    """Return each command's seconds in every round, after the turns that warm it up."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        running, seconds = {}, {name: [] for name in commands}
        for name, command in commands.items():
            process = subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes)
            running[name] = stack.enter_context(process)
            _answer(name, process)
        for _ in range(_WARM_UP_TURNS + rounds):
            for name, process in running.items():
                process.stdin.write("\n")
                seconds[name].append(_answer(name, process))
    return {name: each[_WARM_UP_TURNS:] for name, each in seconds.items()}


def _answer(name, process):
    if not (line := process.stdout.readline()):
        raise SystemExit(f"{name} failed.")
    return float(line)


def spread(values, digits=2):
    """Return the median, and of several values also the least and the most."""
    values = list(values)
    if len(values) == 1:
        return f"{values[0]:.{digits}f}"
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def ratios(numerators, denominators):
    """Return the ratio in each round."""
    return [above / below for above, below in zip(numerators, denominators, strict=True)]
