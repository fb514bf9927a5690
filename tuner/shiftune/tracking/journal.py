"""Writes that MLflow has yet to receive, in the storage, so that neither an outage nor a crash loses one."""

import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from shiftune.state.storage import Storage, pack, unpack
from shiftune_models.io.documents import check_version

JOURNAL_VERSION = 2
PARENT_RUN = -1
_WRITES = ".writes.json"  # It lies beside the artifacts in an entry.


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
    without_samples: list[str] = field(default_factory=list)  # those of its pictures that show none
    milliseconds: int = field(default_factory=lambda: int(time.time() * 1000))


@dataclass(frozen=True)
class PendingWrites:
    """A run's waiting writes, oldest first, and the latest content of each of their files."""

    run: int
    entries: dict[int, Write | str]  # Each is a write that is held in memory, or the name of a file.
    writes: list[Write]
    files: dict[str, bytes]


class Journal:
    """An entry is the file journal/NUMBER.RUN.KIND.zip. A trial has ended once ended/RUN.json exists."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._lock = threading.Lock()
        self._count = 0
        self._entries: dict[int, dict[int, Write | str]] = defaultdict(dict)  # by run, and then by number
        for name in storage.names("journal"):
            entry = re.fullmatch(r"journal/(\d+)\.(-?\d+)\.(write|end)\.zip", name)
            if not entry:
                continue  # It may be a file such as .DS_Store.
            number, run, kind = entry.groups()
            self._count = int(number)
            if kind == "end" and (self.ending(int(run)) or {}).get("entry") != name:
                storage.delete(name)  # Its driver failed between the two files.
            else:
                self._entries[int(run)][int(number)] = name

    def note(self, write: Write) -> None:
        """Hold a frequent write in memory, until it is sent or the run's next entry stores it."""
        with self._lock:
            self._count += 1
            self._entries[write.run][self._count] = write

    def add(
        self, write: Write, files: dict[str, bytes] | None = None, ending: dict[str, Any] | None = None
    ) -> None:
        """Store a write. With an `ending`, the trial ends at this moment, for MLflow and for the study."""
        with self._lock:
            self._count += 1
            number = self._count
            noted = {key: held for key, held in self._entries[write.run].items() if isinstance(held, Write)}
        name = f"journal/{number:012d}.{write.run}.{'write' if ending is None else 'end'}.zip"
        writes = _json(writes=[vars(each) for each in (*noted.values(), write)])
        self._storage.write(name, pack((files or {}) | {_WRITES: writes}))
        if ending is not None:
            self._storage.write(f"ended/{write.run}.json", _json(entry=name, **ending))
        with self._lock:
            rest = {key: held for key, held in self._entries[write.run].items() if key not in noted}
            self._entries[write.run] = rest | {number: name}

    def ending(self, run: int) -> dict[str, Any] | None:
        content = self._storage.read(f"ended/{run}.json")
        return _read_json(content) if content else None

    def waiting_runs(self) -> list[int]:
        with self._lock:
            return sorted(run for run, entries in self._entries.items() if entries)

    def waiting(self, run: int) -> PendingWrites:
        with self._lock:
            batch = PendingWrites(run, dict(self._entries[run]), [], {})
        for held in batch.entries.values():
            if isinstance(held, Write):
                batch.writes.append(held)
                continue
            content = self._storage.read(held)
            if content:
                batch.files.update(unpack(content))
                batch.writes.extend(Write(**each) for each in _read_json(batch.files.pop(_WRITES))["writes"])
        return batch

    def sent(self, batch: PendingWrites) -> None:
        for number, held in batch.entries.items():  # An older write must never be sent again alone.
            if isinstance(held, str):
                self._storage.delete(held)
            with self._lock:
                self._entries[batch.run].pop(number, None)


def _json(**document: Any) -> bytes:
    return json.dumps({"version": JOURNAL_VERSION, **document}).encode()


def _read_json(content: bytes) -> dict[str, Any]:
    document = json.loads(content)
    check_version(document["version"], JOURNAL_VERSION, "The search's journal")
    return document
