"""`status`, `logs` and `stop`: for a search's job on a cluster, or for its driver on this machine."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from shiftune.jobs.following import POLL_SECONDS, STOP_SECONDS, Driver, Job, find_search, follow
from shiftune.records import Status
from shiftune.state.own_search import own_id
from shiftune.system.home import split_reference
from shiftune_models.errors import InputError, ShiftuneError

logger = logging.getLogger(__name__)


def status(name: str, *, address: str | None = None, tracking_uri: str | None = None) -> Status:
    """Whether a search is running, and how many of its trials are in each state.

    >>> status("pumps").state
    'idle'
    """
    from shiftune.commands.results import trials
    from shiftune.tracking.finding import Ambiguous

    found = _find(name, address).status()
    try:
        records = trials(name, tracking_uri=tracking_uri)
    except ShiftuneError as error:
        # Otherwise it has not reached MLflow, or not the one that this machine knows.
        if isinstance(error, Ambiguous) or not isinstance(error, InputError):
            logger.warning("%s", error)
        return found
    return replace(found, trials=dict(Counter(each.state for each in records if not each.is_baseline)))


def logs(name: str, *, address: str | None = None, on_line: Callable[[str], None] | None = None) -> str:
    """What a search has written so far. With `on_line`, it is followed to its end.

    >>> "Trial 0" in logs("pumps")
    True
    """
    search = _find(name, address)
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
    search = _find(name, address)
    if not search.status().has_ended:
        search.stop()
    deadline = time.monotonic() + 2 * STOP_SECONDS
    while not (found := search.status()).has_ended:
        if time.monotonic() > deadline:
            raise ShiftuneError(f"The search {name} was asked to stop, and is still {found.state}.")
        time.sleep(POLL_SECONDS)
    return found


def _find(reference: str, address: str | None) -> Job | Driver:
    """A home and a cluster each run one search of a name, which need not be the one with this id."""
    name, given = split_reference(reference)
    if given and not address and not (own_id(name) or "").startswith(given):
        raise InputError(
            f"No search {reference!r} was started from here. For one on a cluster, give --address."
        )
    return find_search(name, address)
