"""`list`: the searches that this home can see."""

import logging
from contextlib import suppress
from dataclasses import replace

from shiftune.state import locations
from shiftune.state.own_search import own_id, own_lock, own_names
from shiftune.tracking.finding import SearchRecord, searches_in
from shiftune.tracking.mlflow_store import default_uri, uri_of_search
from shiftune_models.errors import ShiftuneError
from shiftune_models.frames import Records

logger = logging.getLogger(__name__)


def list_searches(*, tracking_uri: str | None = None) -> Records[SearchRecord]:
    """Return every search in the usual store, and this home's in any other, the newest first.

    >>> "pumps" in [search.name for search in list_searches()]
    True
    """
    usual = tracking_uri or default_uri()
    found = searches_in(usual)
    others = set() if tracking_uri else {uri_of_search(name) for name in own_names()} - {usual}
    for uri in others:
        listed = {search.id for search in found}
        try:
            found += [x for x in searches_in(uri) if x.id == own_id(x.name) and x.id not in listed]
        except ShiftuneError as error:
            logger.warning("Some searches are not listed. %s", error)
    found = [replace(x, state="stopped") if _was_killed(x) else x for x in found]
    return Records(sorted(found, key=lambda search: search.started, reverse=True))


def _was_killed(search: SearchRecord) -> bool:
    """Return whether its driver died here, and so could not tell MLflow."""
    if search.state != "running" or own_id(search.name) != search.id or locations.recall(search.name, "job"):
        return False
    with suppress(ShiftuneError):
        return not own_lock(search.name).is_taken()
    return False
