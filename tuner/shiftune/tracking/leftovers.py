"""What an earlier driver on this machine could not send goes to MLflow with the next command."""

import logging

from shiftune.state import locations
from shiftune.tracking.mlflow_store import open_client
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)


def send_leftovers(name: str) -> None:
    if not (unsent := locations.recall(name, "unsent")):
        return
    from shiftune.state.locking import Busy, SearchLock, study_url
    from shiftune.state.storage import Storage
    from shiftune.tracking.journal import Journal
    from shiftune.tracking.sender import Sender

    try:
        with SearchLock(name, study_url(name, unsent["study"])).held(wait=0):
            journal = Journal(Storage(unsent["storage"], unsent["folder"], retry_seconds=0))
            Sender(journal, open_client(unsent["uri"]), unsent["experiment_id"], unsent["search_id"]).send()
            locations.forget(name, "unsent")
    except Busy:
        return  # its driver is alive, and sends them itself
    except ShiftuneError as error:
        logger.warning("Part of %s has yet to reach MLflow: %s", name, error)
