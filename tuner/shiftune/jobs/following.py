"""A running search as another process sees it: a job on a cluster, or a driver on this machine."""

import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psutil

from shiftune.jobs.client import Jobs, Unreachable, address_from_environment
from shiftune.records import Status
from shiftune.state import locations
from shiftune.state.locking import SearchLock, study_url
from shiftune.system.console import ERROR
from shiftune.system.failures import with_retries
from shiftune.system.home import check_name, log_file
from shiftune_models.errors import InputError, ShiftuneError

STOP_SECONDS = 90  # for a driver to record its trials as interrupted
POLL_SECONDS = 1
_LOG_BYTES_A_SECOND = 100_000  # Ray sends the whole log each time


class Job:
    def __init__(self, name: str, jobs: Jobs, job_id: str) -> None:
        self._name, self._jobs, self._id = name, jobs, job_id

    def status(self) -> Status:
        details, location = self._jobs.details(self._id), locations.recall(self._name, "job")
        state = details.state
        exit_status = {"succeeded": 0, "stopped": 1, "failed": 2 if details.exit_code == 2 else 1}
        link = location.get("mlflow_link") if location.get("address") == self._jobs.address else None
        message = _cause(details.message) if state == "failed" else None
        return Status(self._name, state, self._jobs.address, self._id, exit_status.get(state), message, link)

    def logs(self) -> str:
        return self._jobs.logs(self._id)

    def stop(self) -> None:
        self._jobs.stop(self._id)


class Driver:
    def __init__(self, name: str, location: dict[str, Any]) -> None:
        self._name, self._location = name, location
        self._lock = SearchLock(name, study_url(name, location["study"]))

    def status(self) -> Status:
        return Status(self._name, "running" if self._lock.is_taken() else "idle")

    def logs(self) -> str:
        return log_file(self._name).read_text(encoding="utf-8") if log_file(self._name).exists() else ""

    def stop(self) -> None:
        # The lock may be held from elsewhere, and a dead driver's number given to another process.
        with suppress(psutil.NoSuchProcess):
            if self._location["host"] == socket.gethostname():
                process = psutil.Process(self._location["pid"])
                if abs(process.create_time() - self._location["started"]) < 1:
                    return process.send_signal(signal.SIGTERM)
        raise ShiftuneError(
            f"The search {self._name} runs on another machine. Stop it there, or give --address."
        )


def follow(search: Job | Driver) -> Iterator[tuple[list[str], Status]]:
    """The new lines of its log, and its status, until it ends. A tunnel may drop meanwhile."""
    seen = 0
    while True:
        found, text = with_retries(lambda: (search.status(), search.logs()), (Unreachable,), "the cluster")
        lines = text.splitlines() if found.has_ended else text.split("\n")[:-1]
        yield lines[seen:], found
        if found.has_ended:
            return
        seen = len(lines)
        time.sleep(max(POLL_SECONDS, len(text) / _LOG_BYTES_A_SECOND))


def find_search(name: str, address: str | None) -> Job | Driver:
    """Without an address: wherever this machine last started the search."""
    address = address or locations.recall(check_name(name), "job").get("address")
    if not address and (location := locations.recall(name, "driver")):
        return Driver(name, location)
    if not (address := address or address_from_environment()):
        raise InputError(f"No search {name!r} was started from here. For one on a cluster, give --address.")
    jobs = Jobs(address)
    if (job := jobs.latest(check_name(name))) is None:
        raise InputError(f"The cluster at {jobs.address} has no job of the search {name!r}.")
    return Job(name, jobs, job.id)


def _cause(message: str) -> str:
    """Ray's message for a failed job ends with the last lines of its log."""
    _, found, rest = message.rpartition(f"\n{ERROR}")
    if found:
        return rest.strip()
    lines = message.strip().splitlines() or ["Ray gives no cause."]
    return "\n".join(dict.fromkeys([lines[0].partition(", last available logs")[0], *lines[1:][-5:]]))
