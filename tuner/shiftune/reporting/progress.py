"""A running search on standard error: a live table on a terminal, and otherwise a line for each trial."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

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


def seconds_left(
    records: Sequence[TrialRecord], totals: dict[bool, int], steps: int, slots: int
) -> float | None:
    """From the pace so far, and the steps that ended trials used. `totals` is by `is_baseline`."""
    timed = [record for record in records if record.steps]
    if not timed:
        return None
    running, waiting = [], 0.0
    for is_baseline, total in totals.items():
        own = [record for record in records if record.is_baseline == is_baseline]
        paced = [record for record in own if record.steps] or timed
        pace = sum(record.seconds for record in paced) / sum(record.steps for record in paced)
        lengths = [record.steps for record in own if record.state != "running"] or [steps]
        waiting += (total - len(own)) * pace * sum(lengths) / len(lengths)
        running += [(steps - record.steps) * pace for record in own if record.state == "running"]
    return max([(waiting + sum(running)) / slots, *running])


class Progress:
    def __init__(self, name: str, steps: int, slots: int, settings: Sequence[str], visible: bool) -> None:
        self._name, self._steps, self._slots, self._settings = name, steps, slots, settings
        self._console = Console(file=sys.stderr, quiet=not visible, highlight=False)
        self._records: dict[int, TrialRecord] = {}
        self._totals: dict[bool, int] = {}
        self._started = time.monotonic()

    @contextmanager
    def running(self, trials: int, baselines: int) -> Iterator[None]:
        self._totals = {False: trials, True: baselines}
        counts = (f"{n} {kind}{'s' * (n != 1)}" for n, kind in ((trials, "trial"), (baselines, "baseline")))
        self.note(f"{self._name}: {' and '.join(counts)} to run, up to {self._slots} at a time.")
        if not self._console.is_terminal:
            yield
            return
        with Live(
            console=self._console, get_renderable=self._table, refresh_per_second=1, redirect_stdout=False
        ):
            yield

    def show(self, record: TrialRecord) -> None:
        self._records[record.number] = record
        if record.state != "running":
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
        records, total = list(self._records.values()), sum(self._totals.values())
        done = sum(record.state != "running" for record in records)
        left = seconds_left(records, self._totals, self._steps, self._slots)
        estimate = f", about {duration(left)} left" if left and done < total else ""
        return f"{done}/{max(done, total)}, {duration(time.monotonic() - self._started)}{estimate}"

    def _table(self) -> Group:
        records = list(self._records.values())
        ended = by_rank(record for record in records if record.state != "running")[:_LEADERS]
        running = [record for record in records if record.state == "running"][:_RUNNING]
        return Group(trial_table(ended + running, self._settings, reasons=False), Text(self._status()))
