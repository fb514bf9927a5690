"""A running search on standard error: a live table on a terminal, and otherwise a line for each trial."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from statistics import fmean

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from shiftune.records import TrialRecord
from shiftune.reporting.tables import trial_table
from shiftune.reporting.text import by_rank, trial_line
from shiftune.specs.values import seconds
from shiftune.system.home import log_file

_LEADERS, _RUNNING = 6, 12  # rows of the live table


def _duration(length: float) -> str:
    minutes, rest = divmod(round(length), 60)
    return f"{minutes // 60}h {minutes % 60:02d}m" if minutes >= 60 else f"{minutes}m {rest:02d}s"


def _seconds_per_step(records: Sequence[TrialRecord]) -> float:
    steps = sum(record.steps for record in records)
    return sum(record.seconds for record in records if record.steps) / steps if steps else 0


def seconds_left(records: Sequence[TrialRecord], totals: Mapping[bool, int], steps: int, slots: int) -> float:
    """Estimate from the pace so far, and the steps that ended trials used. `totals` is by `is_baseline`."""
    rests = []  # the seconds that each running trial may still take
    waiting = 0.0
    for is_baseline, total in totals.items():
        begun = [record for record in records if record.is_baseline == is_baseline]
        pace = _seconds_per_step(begun) or _seconds_per_step(records)
        length = fmean([record.steps for record in begun if record.state != "running"] or [steps])
        waiting += (total - len(begun)) * pace * length
        rests += [(steps - record.steps) * pace for record in begun if record.state == "running"]
    return max([(waiting + sum(rests)) / slots, *rests])


class Progress:
    def __init__(self, name: str, steps: int, slots: int, settings: Sequence[str], visible: bool) -> None:
        self._name, self._steps, self._slots, self._settings = name, steps, slots, settings
        self._console = Console(file=sys.stderr, quiet=not visible, highlight=False)
        self._records: dict[int, TrialRecord] = {}
        self._totals: dict[bool, int] = {}
        self._started = time.monotonic()
        self._deadline: float | None = None

    @contextmanager
    def running(
        self, trials: int, baselines: int, mixes: bool = False, duration: str | None = None
    ) -> Iterator[None]:
        """With a `duration`, the search ends by the clock, and so the number of its trials is unknown."""
        self._totals = {False: trials, True: baselines}
        counts = [f"{n} {kind}{'s' * (n != 1)}" for n, kind in ((trials, "trial"), (baselines, "baseline"))]
        if duration:
            counts[0] = f"{duration} of trials"
            self._deadline = time.monotonic() + seconds(duration)
        then = " An ensemble of them is the last trial." if mixes else ""
        self.note(f"{self._name}: {' and '.join(counts)} to run, up to {self._slots} at a time.{then}")
        live = Live(
            console=self._console, get_renderable=self._table, refresh_per_second=1, redirect_stdout=False
        )
        with live if self._console.is_terminal else nullcontext():
            yield

    def show(self, record: TrialRecord) -> None:
        self._records[record.number] = record
        if record.state != "running":
            line = f"[{self._status()}] {trial_line(record, self._settings)}"
            self.note(line, shown=not self._console.is_terminal)

    def note(self, line: str, shown: bool = True) -> None:
        if shown:
            self._console.print(Text(line), soft_wrap=True)
        # The disk may be full.
        with suppress(OSError), log_file(self._name).open("a", encoding="utf-8") as log:
            print(line, file=log)

    def _status(self) -> str:
        records = list(self._records.values())
        done, total = sum(record.state != "running" for record in records), sum(self._totals.values())
        if self._deadline is None:
            count = f"{done}/{max(done, total)}"
            left = seconds_left(records, self._totals, self._steps, self._slots)
        else:
            count, left = f"{done} done", self._deadline - time.monotonic()
        estimate = f", about {_duration(left)} left" if left > 0 and done < total else ""
        return f"{count}, {_duration(time.monotonic() - self._started)}{estimate}"

    def _table(self) -> Group:
        records = list(self._records.values())  # a copy, since the table is drawn in another thread
        leaders = by_rank(record for record in records if record.state != "running")[:_LEADERS]
        running = [record for record in records if record.state == "running"][:_RUNNING]
        return Group(trial_table(leaders + running, self._settings, reasons=False), Text(self._status()))
