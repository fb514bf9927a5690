"""A running search as another process sees it: a job on a cluster, or a driver on this machine."""

import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil

from shiftune.jobs.client import Dashboard, Unreachable, address_from_environment
from shiftune.records import Status
from shiftune.state import locations
from shiftune.state.own_search import is_own, own_lock
from shiftune.system.console import ERROR
from shiftune.system.failures import with_retries
from shiftune.system.home import log_file, split_reference
from shiftune_models.errors import InputError, ShiftuneError

STOP_SECONDS = 90  # A driver has this long to record its trials as interrupted.
POLL_SECONDS = 1
_LOG_BYTES_A_SECOND = 100_000  # Ray sends the whole log each time.


@dataclass(frozen=True)
class Job:
    name: str
    dashboard: Dashboard
    id: str

    def status(self) -> Status:
        job = self.dashboard.ask("GET", f"jobs/{self.id}")
        state = job["status"].lower()
        exit_status = {"succeeded": 0, "stopped": 1, "failed": 2 if job.get("driver_exit_code") == 2 else 1}
        message = _cause(job.get("message") or "") if state == "failed" else None
        record = locations.recall(self.name, "job")
        link = record.get("mlflow_link") if record.get("address") == self.dashboard.address else None
        return Status(
            self.name, state, self.dashboard.address, self.id, exit_status.get(state), message, link
        )

    def logs(self) -> str:
        return self.dashboard.ask("GET", f"jobs/{self.id}/logs")["logs"]

    def stop(self) -> None:
        self.dashboard.ask("POST", f"jobs/{self.id}/stop")


@dataclass(frozen=True)
class Driver:
    name: str

    def status(self) -> Status:
        return Status(self.name, "running" if own_lock(self.name).is_taken() else "idle")

    def logs(self) -> str:
        return log_file(self.name).read_text(encoding="utf-8") if log_file(self.name).exists() else ""

    def stop(self) -> None:
        driver = locations.recall(self.name, "driver")
        # The lock may be held from elsewhere, and a dead driver's number given to another process.
        with suppress(psutil.NoSuchProcess):
            if driver["host"] == socket.gethostname():
                process = psutil.Process(driver["pid"])
                if abs(process.create_time() - driver["started"]) < 1:
                    return process.send_signal(signal.SIGTERM)
        raise ShiftuneError(
            f"The search {self.name} runs on another machine. Stop it there, or give --address."
        )


def find_search(reference: str, address: str | None) -> Job | Driver:
    """Return the search's job at `address`, or else wherever this machine last started it."""
    name, _ = split_reference(reference)
    # A home and a cluster each run one search of a name, which need not be the one with this id.
    if not address and is_own(reference):
        address = locations.recall(name, "job").get("address")
        if not address and locations.recall(name, "driver"):
            return Driver(name)
        address = address or address_from_environment()
    if not address:
        raise InputError(
            f"No search {reference!r} was started from here. For one on a cluster, give --address."
        )
    dashboard = Dashboard(address)
    job_id = dashboard.latest(name)
    if job_id is None:
        raise InputError(f"The cluster at {dashboard.address} has no job of the search {name!r}.")
    return Job(name, dashboard, job_id)


def follow(search: Job | Driver) -> Iterator[tuple[list[str], Status]]:
    """Yield the new lines of its log, and its status, until it ends. A tunnel may drop meanwhile."""
    seen = 0
    while True:
        found, text = with_retries(lambda: (search.status(), search.logs()), (Unreachable,), "the cluster")
        lines = text.splitlines() if found.has_ended else text.split("\n")[:-1]
        yield lines[seen:], found
        if found.has_ended:
            return
        seen = len(lines)
        time.sleep(max(POLL_SECONDS, len(text) / _LOG_BYTES_A_SECOND))


def _cause(message: str) -> str:
    """Return why a job failed, from Ray's message, which ends with the last lines of the job's log."""
    _, found, rest = message.rpartition(f"\n{ERROR}")
    if found:
        return rest.strip()
    lines = message.strip().splitlines() or ["Ray gives no cause."]
    return "\n".join(dict.fromkeys([lines[0].partition(", last available logs")[0], *lines[1:][-5:]]))
