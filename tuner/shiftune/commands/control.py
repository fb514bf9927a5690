"""`status`, `logs` and `stop`: for a search's job on a cluster, or for its driver on this machine."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from shiftune.jobs.following import POLL_SECONDS, STOP_SECONDS, find_search, follow
from shiftune.records import Status
from shiftune_models.errors import InputError, ShiftuneError

logger = logging.getLogger(__name__)


def status(name: str, *, address: str | None = None, tracking_uri: str | None = None) -> Status:
    """Return whether a search is running, and how many of its trials are in each state.

    >>> status("pumps").state
    'idle'
    """
    from shiftune.commands.results import trials
    from shiftune.tracking.finding import Ambiguous

    found = find_search(name, address).status()
    try:
        records = trials(name, tracking_uri=tracking_uri)
    except ShiftuneError as error:
        # Any other InputError means that it has not reached the MLflow that this machine knows.
        if isinstance(error, Ambiguous) or not isinstance(error, InputError):
            logger.warning("%s", error)
        return found
    return replace(found, trials=dict(Counter(each.state for each in records if not each.is_baseline)))


def logs(name: str, *, address: str | None = None, on_line: Callable[[str], None] | None = None) -> str:
    """Return what a search has written so far. With `on_line`, it is followed to its end.

    >>> "Trial 0" in logs("pumps")
    True
    """
    search = find_search(name, address)
    if on_line:
        for lines, _ in follow(search):
            for line in lines:
                on_line(line)
    return search.logs()


def stop(name: str, *, address: str | None = None) -> Status:
    """Stop a search, and wait until it has. Its running trials are interrupted, and it can be continued.

    >>> stop("pumps").has_ended
    True
    """
    search = find_search(name, address)
    if not search.status().has_ended:
        search.stop()
    deadline = time.monotonic() + 2 * STOP_SECONDS
    while True:
        found = search.status()
        if found.has_ended:
            return found
        if time.monotonic() > deadline:
            raise ShiftuneError(f"The search {name} was asked to stop, and is still {found.state}.")
        time.sleep(POLL_SECONDS)
