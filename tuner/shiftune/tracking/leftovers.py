"""What an earlier driver on this machine could not send goes to MLflow with the next command."""

import logging

from shiftune.state import locations
from shiftune.tracking.finding import fullest, runs_with_key
from shiftune.tracking.mlflow_store import explaining_failure, open_client
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)


def send_leftovers(name: str) -> None:
    if not (unsent := locations.recall(name, "unsent")):
        return
    from shiftune.state.locking import Busy, SearchLock, study_url
    from shiftune.state.storage import Storage
    from shiftune.system.home import pictures_folder
    from shiftune.tracking.copies import has_gone_on
    from shiftune.tracking.journal import Journal
    from shiftune.tracking.sender import Overtaken, Sender

    experiment, search_id = unsent["experiment_id"], unsent["search_id"]
    try:
        with SearchLock(name, study_url(name, unsent["study"])).held(wait=0):
            storage, client = Storage(unsent["storage"], unsent["folder"], 0), open_client(unsent["uri"])
            journal, writers = Journal(storage), unsent.get("writers", [None])
            with explaining_failure(unsent["uri"]):
                parent = fullest(runs_with_key(client, experiment, search_id))
                if parent and journal.waiting_runs() and has_gone_on(client, parent, storage, writers):
                    raise Overtaken
            pictures = None if unsent.get("send_samples") else pictures_folder(name, search_id)
            Sender(journal, client, experiment, search_id, writers, pictures).send()
            locations.forget(name, "unsent")
    except Busy:
        return  # its driver is alive, and sends them itself
    except ShiftuneError as error:
        logger.warning("Part of %s has yet to reach MLflow: %s", name, error)
