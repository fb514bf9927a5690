"""A benchmark is a list of tables. Each table has jobs, which are recorded once, and a report of them."""

import importlib
import json
import os
import platform
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

REPOSITORY = Path(__file__).resolve().parents[1]
RUNS = REPOSITORY / "benchmarks" / "runs"
MODULES = (
    "accuracy tables mixing regression verdicts hard_photos labels refit choosing portfolio production "
    "scenes multilabel functions adapter_step speed table_speed interfaces batched step cluster_faults"
)

Record = dict[str, Any]
Rows = list[dict[str, str]]  # of a table, by its columns' titles


@dataclass(frozen=True)
class Bench:
    data: Path  # the folder of data sets that docs/figures.md describes
    home: Path  # shiftune's home, which also holds the records

    def folder(self, *parts: str) -> Path:
        folder = self.home.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


@dataclass(frozen=True)
class Job:
    """One measurement. Jobs of one name share a record, and `facts` tell a report where it belongs."""

    name: str
    measure: Callable[[Bench], Record]
    facts: Mapping[str, Any] = field(default_factory=dict)

    def path(self, home: Path) -> Path:
        return home / "records" / f"{self.name}.json"

    def record(self, bench: Bench) -> None:
        """Measure it, unless that is done or another process is at it."""
        path = self.path(bench.home)
        with suppress(Timeout), FileLock(bench.folder("locks") / self.name, timeout=0):
            if not path.exists():
                os.environ["SHIFTUNE_HOME"] = str(bench.home)
                found = self.measure(bench) | {"measured": _circumstances()}
                unfinished = bench.folder("records") / f"{self.name}.unfinished"
                unfinished.write_text(json.dumps(found, default=float))
                unfinished.rename(path)


@dataclass(frozen=True)
class Table:
    name: str  # as docs/figures.md has it
    jobs: Sequence[Job]
    report: Callable[[pd.DataFrame], Rows]  # It gets a row for each job, with its facts and its record.

    def records(self, home: Path) -> pd.DataFrame:
        """Return the records that exist so far."""
        done = [job for job in self.jobs if job.path(home).exists()]
        return pd.DataFrame([json.loads(job.path(home).read_text()) | dict(job.facts) for job in done])


def every_table() -> dict[str, Table]:
    modules = map(importlib.import_module, MODULES.split())
    return {table.name: table for module in modules for table in module.TABLES}


def _circumstances() -> str:
    processor = platform.machine()
    with suppress(OSError):
        listing = Path("/proc/cpuinfo").read_text()
        processor = listing.partition("model name\t: ")[2].partition("\n")[0] or processor
    command = ["git", "describe", "--always"]
    described = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    return f"commit {described.stdout.strip() or 'unknown'}, on {processor}"


def points(value: float | None, digits: int = 1) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}f}"


def means(records: pd.DataFrame, columns: Mapping[str, str]) -> dict[str, str]:
    """Return the mean of each of these keys, by its column's title. A column named Pick is bold."""
    found = {title: points(records[key].astype(float).mean()) for title, key in columns.items()}
    return {title: f"**{text}**" if title == "Pick" else text for title, text in found.items()}


def by_row(records: pd.DataFrame, title: str, columns: Mapping[str, str], total: bool = False) -> Rows:
    """Return a row of means for each value of the fact `row`, and with `total` one for them all.

    Where the jobs also have a fact `part`, each part gets its own columns.
    """

    def cells(own: pd.DataFrame) -> dict[str, str]:
        if "part" not in own:
            return means(own, columns)
        parts = [(part, means(each, columns)) for part, each in own.groupby("part", sort=False)]
        return {f"{part}: {name}": text for part, found in parts for name, text in found.items()}

    rows = [{title: str(row)} | cells(own) for row, own in records.groupby("row", sort=False)]
    return [*rows, {title: "Mean"} | cells(records)] if total else rows


def with_verdicts(records: pd.DataFrame, columns: Mapping[str, str]) -> Rows:
    """Return a row of means for each pair and one for them all, with the counts of their verdicts."""
    parts = [*(own for _, own in records.groupby("row", sort=False)), records]
    counts = (", ".join(f"{n} `{word}`" for word, n in Counter(own["verdict"]).items()) for own in parts)
    rows = by_row(records, "Pair", columns, total=True)
    return [row | {"Verdicts": text} for row, text in zip(rows, counts, strict=True)]


def mean_table(name: str, jobs: list[Job], title: str, columns: dict[str, str], total: bool = False) -> Table:
    return Table(name, jobs, partial(by_row, title=title, columns=columns, total=total))


def markdown(rows: Rows) -> str:
    titles = list(dict.fromkeys(title for row in rows for title in row))
    cells = [[row.get(title, "") for title in titles] for row in rows]
    lines = ["| " + " | ".join(line) + " |" for line in (titles, *cells)]
    return "\n".join([lines[0], "|" + "---|" * len(titles), *lines[1:]])
