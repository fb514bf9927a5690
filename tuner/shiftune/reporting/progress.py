"""A running search on standard error: a live table on a terminal, and otherwise a line for each trial."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from shiftune.records import TrialRecord
from shiftune.reporting.text import by_rank, trial_line, trial_table
from shiftune.system.home import log_file

_LEADERS, _RUNNING = 6, 12


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}h {minutes % 60:02d}m" if minutes >= 60 else f"{minutes}m {rest:02d}s"


@dataclass(frozen=True)
class Tally:
    """Of some trials, so that no line has to go through all of them again."""

    count: int = 0
    steps: int = 0
    seconds: float = 0.0  # of those that have taken a step

    def plus(self, *records: TrialRecord) -> "Tally":
        steps, seconds = sum(x.steps for x in records), sum(x.seconds for x in records if x.steps)
        return Tally(self.count + len(records), self.steps + steps, self.seconds + seconds)


def seconds_left(
    ended: dict[bool, Tally], running: Sequence[TrialRecord], totals: dict[bool, int], steps: int, slots: int
) -> float | None:
    """From the pace so far, and the steps that ended trials used. The keys are `is_baseline`."""
    begun = {kind: ended[kind].plus(*(x for x in running if x.is_baseline == kind)) for kind in ended}
    if not (all_steps := sum(own.steps for own in begun.values())):
        return None
    usual_pace = sum(own.seconds for own in begun.values()) / all_steps
    rests, waiting = [], 0.0
    for kind, total in totals.items():
        own = begun[kind]
        pace = own.seconds / own.steps if own.steps else usual_pace
        length = ended[kind].steps / ended[kind].count if ended[kind].count else steps
        waiting += (total - own.count) * pace * length
        rests += [(steps - record.steps) * pace for record in running if record.is_baseline == kind]
    return max([(waiting + sum(rests)) / slots, *rests])


class Progress:
    def __init__(self, name: str, steps: int, slots: int, settings: Sequence[str], visible: bool) -> None:
        self._name, self._steps, self._slots, self._settings = name, steps, slots, settings
        self._console = Console(file=sys.stderr, quiet=not visible, highlight=False)
        self._running: dict[int, TrialRecord] = {}
        self._leaders: list[TrialRecord] = []
        self._ended = {False: Tally(), True: Tally()}
        self._totals: dict[bool, int] = {}
        self._started = time.monotonic()

    @contextmanager
    def running(self, trials: int, baselines: int, mixes: bool = False) -> Iterator[None]:
        self._totals = {False: trials, True: baselines}
        counts = (f"{n} {kind}{'s' * (n != 1)}" for n, kind in ((trials, "trial"), (baselines, "baseline")))
        then = " An ensemble of them is the last trial." * mixes
        self.note(f"{self._name}: {' and '.join(counts)} to run, up to {self._slots} at a time.{then}")
        if not self._console.is_terminal:
            yield
            return
        with Live(
            console=self._console, get_renderable=self._table, refresh_per_second=1, redirect_stdout=False
        ):
            yield

    def show(self, record: TrialRecord) -> None:
        if record.state == "running":
            self._running[record.number] = record
        else:
            self._running.pop(record.number, None)
            self._leaders = by_rank([*self._leaders, record])[:_LEADERS]
            self._ended[record.is_baseline] = self._ended[record.is_baseline].plus(record)
            line = f"[{self._status()}] {trial_line(record, self._settings)}"
            self.note(line, shown=not self._console.is_terminal)

    def note(self, line: str, shown: bool = True) -> None:
        if shown:
            self._console.print(Text(line), soft_wrap=True)
        with (
            suppress(OSError),
            log_file(self._name).open("a", encoding="utf-8") as log,
        ):  # the disk may be full
            print(line, file=log)

    def _status(self) -> str:
        done, total = sum(own.count for own in self._ended.values()), sum(self._totals.values())
        left = seconds_left(self._ended, list(self._running.values()), self._totals, self._steps, self._slots)
        estimate = f", about {duration(left)} left" if left and done < total else ""
        return f"{done}/{max(done, total)}, {duration(time.monotonic() - self._started)}{estimate}"

    def _table(self) -> Group:
        shown = self._leaders + list(self._running.values())[:_RUNNING]
        return Group(trial_table(shown, self._settings, reasons=False), Text(self._status()))
