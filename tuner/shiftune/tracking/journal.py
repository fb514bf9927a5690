"""Writes that MLflow has yet to receive, on disk, so that neither an outage nor a crash loses one."""

import json
import sqlite3
import threading
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftune_models.files import check_version

JOURNAL_VERSION = 1
PARENT_RUN = -1
_PART_BYTES = 2**28  # SQLite holds no value above a gigabyte

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS writes (id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER, body TEXT);
CREATE TABLE IF NOT EXISTS files (write INTEGER, name TEXT, content BLOB);  -- in parts, in order
CREATE TABLE IF NOT EXISTS audits (run INTEGER PRIMARY KEY, accuracy REAL);
CREATE TABLE IF NOT EXISTS runs (run INTEGER PRIMARY KEY, run_id TEXT);
"""


@dataclass(frozen=True)
class Write:
    """A change to one run. Sending it twice does no harm."""

    run: int  # a trial's number, or PARENT_RUN
    name: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    step: int = 0
    plot: list[dict[str, float]] | None = None  # curves, drawn when they are sent
    status: str | None = None
    milliseconds: int = field(default_factory=lambda: int(time.time() * 1000))


class Journal:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        check_version(version or JOURNAL_VERSION, JOURNAL_VERSION, f"The journal {path}")
        self._database.executescript(f"{_SCHEMA} PRAGMA user_version = {JOURNAL_VERSION};")

    def add(self, write: Write, files: dict[str, bytes] | None = None) -> None:
        with self._lock, self._database as database:
            added = database.execute(
                "INSERT INTO writes (run, body) VALUES (?, ?)", (write.run, json.dumps(asdict(write)))
            )
            parts = (
                (added.lastrowid, name, memoryview(content)[start : start + _PART_BYTES])
                for name, content in (files or {}).items()
                for start in range(0, len(content) or 1, _PART_BYTES)
            )
            database.executemany("INSERT INTO files VALUES (?, ?, ?)", parts)

    def waiting_runs(self) -> list[int]:
        with self._lock:
            return [run for (run,) in self._database.execute("SELECT DISTINCT run FROM writes ORDER BY run")]

    def waiting(self, run: int) -> tuple[dict[int, Write], dict[str, bytes]]:
        """A run's writes by id, oldest first, and the latest content of each of their files."""
        with self._lock:
            rows = self._database.execute("SELECT id, body FROM writes WHERE run = ? ORDER BY id", (run,))
            writes = {number: Write(**json.loads(body)) for number, body in rows}
            parts: dict[tuple[int, str], list[bytes]] = {}
            query = "SELECT id, name, content FROM files JOIN writes ON id = write WHERE run = ?"
            for number, name, part in self._database.execute(f"{query} ORDER BY files.rowid", (run,)):
                parts.setdefault((number, name), []).append(part)
        return writes, {name: b"".join(content) for (_, name), content in parts.items()}

    def sent(self, ids: list[int]) -> None:
        with self._lock, self._database as database:
            database.executemany("DELETE FROM files WHERE write = ?", [(number,) for number in ids])
            database.executemany("DELETE FROM writes WHERE id = ?", [(number,) for number in ids])

    def run_id(self, run: int) -> str | None:
        with self._lock:
            row = self._database.execute("SELECT run_id FROM runs WHERE run = ?", (run,)).fetchone()
        return row and row[0]

    def set_run_id(self, run: int, run_id: str) -> None:
        with self._lock, self._database as database:
            database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?)", (run, run_id))

    def audit_accuracy(self, run: int) -> float | None:
        """Kept here for the parent run's summary, since the study may not hold it."""
        with self._lock:
            row = self._database.execute("SELECT accuracy FROM audits WHERE run = ?", (run,)).fetchone()
        return row and row[0]

    def set_audit_accuracy(self, run: int, accuracy: float | None) -> None:
        with self._lock, self._database as database:
            database.execute("INSERT OR REPLACE INTO audits VALUES (?, ?)", (run, accuracy))

    def close(self) -> None:
        self._database.close()
