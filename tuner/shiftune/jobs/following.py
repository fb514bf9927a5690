"""`status`, `logs` and `stop`: for a search's job on a cluster, or for its driver on this machine."""

import logging
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil

from shiftune import notes
from shiftune.exits import ERROR
from shiftune.home import check_name, log_file
from shiftune.jobs.client import Jobs, Unreachable, address_from_environment
from shiftune.jobs.status import Status
from shiftune.locking import SearchLock, study_url
from shiftune.patience import patiently
from shiftune_models.errors import InputError, ShiftuneError

logger = logging.getLogger(__name__)

STOP_SECONDS = 90  # for a driver to record its trials as interrupted
_POLL_SECONDS = 1
_LOG_BYTES_A_SECOND = 100_000  # Ray sends the whole log each time


def status(name: str, *, address: str | None = None, tracking_uri: str | None = None) -> Status:
    """Whether a search is running, and how many of its trials are in each state."""
    from shiftune.results import trials

    found = _find(name, address).status()
    try:
        records = trials(name, tracking_uri=tracking_uri)
    except InputError:
        return found  # it has not reached MLflow, or not the one that this machine knows
    except ShiftuneError as error:
        logger.warning("%s", error)
        return found
    return replace(found, trials=dict(Counter(each.state for each in records if not each.is_baseline)))


def logs(name: str, *, address: str | None = None, on_line: Callable[[str], None] | None = None) -> str:
    """What a search has written so far. With `on_line`, it is followed to its end."""
    search = _find(name, address)
    if on_line:
        for lines, _ in follow(search):
            for line in lines:
                on_line(line)
    return search.logs()


def stop(name: str, *, address: str | None = None) -> Status:
    """Stop a search, and wait until it has. Its running trials are interrupted, and it can be continued."""
    search = _find(name, address)
    if not search.status().has_ended:
        search.stop()
    deadline = time.monotonic() + 2 * STOP_SECONDS
    while not (found := search.status()).has_ended:
        if time.monotonic() > deadline:
            raise ShiftuneError(f"The search {name} was asked to stop, and is still {found.state}.")
        time.sleep(_POLL_SECONDS)
    return found


class Job:
    def __init__(self, name: str, jobs: Jobs, job_id: str) -> None:
        self._name, self._jobs, self._id = name, jobs, job_id

    def status(self) -> Status:
        details, note = self._jobs.details(self._id), notes.recall(self._name, "job")
        state: Any = details.status.value.lower()
        exit_status = {"succeeded": 0, "stopped": 1, "failed": 2 if details.driver_exit_code == 2 else 1}
        link = note.get("mlflow_link") if note.get("address") == self._jobs.address else None
        message = _cause(details.message or "") if state == "failed" else None
        return Status(self._name, state, self._jobs.address, self._id, exit_status.get(state), message, link)

    def logs(self) -> str:
        return self._jobs.logs(self._id)

    def stop(self) -> None:
        self._jobs.stop(self._id)


class _Driver:
    def __init__(self, name: str, note: dict[str, Any]) -> None:
        self._name, self._note = name, note
        self._lock = SearchLock(name, study_url(name, note["study"]))

    def status(self) -> Status:
        return Status(self._name, "running" if self._lock.is_taken() else "idle")

    def logs(self) -> str:
        return log_file(self._name).read_text(encoding="utf-8") if log_file(self._name).exists() else ""

    def stop(self) -> None:
        # The lock may be held from elsewhere, and a dead driver's number given to another process.
        with suppress(psutil.NoSuchProcess):
            if self._note["host"] == socket.gethostname():
                process = psutil.Process(self._note["pid"])
                if abs(process.create_time() - self._note["started"]) < 1:
                    return process.send_signal(signal.SIGTERM)
        raise ShiftuneError(
            f"The search {self._name} runs on another machine. Stop it there, or give --address."
        )


def follow(search: Job | _Driver) -> Iterator[tuple[list[str], Status]]:
    """The new lines of its log, and its status, until it ends. A tunnel may drop meanwhile."""
    seen = 0
    while True:
        found, text = patiently(lambda: (search.status(), search.logs()), (Unreachable,), "the cluster")
        lines = text.splitlines() if found.has_ended else text.split("\n")[:-1]
        yield lines[seen:], found
        if found.has_ended:
            return
        seen = len(lines)
        time.sleep(max(_POLL_SECONDS, len(text) / _LOG_BYTES_A_SECOND))


def _find(name: str, address: str | None) -> Job | _Driver:
    """Without an address: wherever this machine last started the search."""
    address = address or notes.recall(check_name(name), "job").get("address")
    if not address and (note := notes.recall(name, "driver")):
        return _Driver(name, note)
    if not (address := address or address_from_environment()):
        raise InputError(f"No search {name!r} was started from here. For one on a cluster, give --address.")
    jobs = Jobs(address)
    if (job := jobs.latest(check_name(name))) is None:
        raise InputError(f"The cluster at {jobs.address} has no job of the search {name!r}.")
    return Job(name, jobs, str(job.submission_id))


def _cause(message: str) -> str:
    """Ray's message for a failed job ends with the last lines of its log."""
    _, found, rest = message.rpartition(f"\n{ERROR}")
    if found:
        return rest.strip()
    lines = message.strip().splitlines() or ["Ray gives no cause."]
    return "\n".join(dict.fromkeys([lines[0].partition(", last available logs")[0], *lines[1:][-5:]]))
