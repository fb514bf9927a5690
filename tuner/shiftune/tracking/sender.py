"""Sending the journal to MLflow, in batches, off the scheduling loop."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import requests
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from shiftune.reporting.loss_plot import loss_plot
from shiftune.state import locations
from shiftune.state.locking import Busy, SearchLock, study_url
from shiftune.state.storage import Storage
from shiftune.system.failures import with_retries
from shiftune.system.home import pictures_folder
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts, write_files
from shiftune.tracking.copies import has_gone_on
from shiftune.tracking.journal import PARENT_RUN, Journal, PendingWrites, Write
from shiftune.tracking.mlflow_store import TrackingError, failing_as, is_local, is_server, open_client
from shiftune.tracking.runs import find_run, runs_with_key
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 5
_PARTING_SECONDS = 30  # An interrupted search has this long to send what it has.


class Overtaken(ShiftuneError):
    def __init__(self) -> None:
        super().__init__(
            "Another copy of this home has gone on with the search. Nothing is lost: run the search again "
            "here, and it goes on as one of its own."
        )


@dataclass
class Sender:
    """A sender takes the journal's writes to MLflow.

    `writers` holds the token that this driver found on the parent run, and then its own. If the run holds
    any other, a copy of the home has taken the search over, and `send` raises `Overtaken`.

    Files that may show a sample go to the folder `pictures`, if one is given and MLflow is not local.
    """

    journal: Journal
    client: MlflowClient
    experiment_id: str
    search_id: str
    writers: Sequence[str | None] = (None,)
    pictures: Path | None = None

    def __post_init__(self) -> None:
        self._runs: dict[int, Run] = {}  # This holds the parent, and the trials that have not ended.
        # Looking for a run takes longer with each one in the store, so it is done only for these.
        self._may_exist = {PARENT_RUN, *self.journal.waiting_runs()}

    @contextmanager
    def sending(self, retry_seconds: float) -> Iterator[None]:
        """Have a thread send what the journal holds. At the end, wait for MLflow to have it all."""
        closing = threading.Event()
        thread = threading.Thread(target=self._keep_sending, args=[closing], name="mlflow", daemon=True)
        thread.start()
        try:
            yield
        except BaseException:
            closing.set()
            thread.join(_PARTING_SECONDS)
            raise
        closing.set()
        thread.join()
        try:
            with_retries(self.send, (TrackingError,), "MLflow", retry_seconds)
        except TrackingError as error:
            raise TrackingError(
                f"MLflow has not received all of this search ({error}). Nothing is lost: run the same "
                "command again when it is back."
            ) from error

    def send(self) -> None:
        with failing_as(""):
            # The parent goes last, so that it never names a winner whose run is not there yet.
            parent = self.journal.waiting(PARENT_RUN)
            runs = self.journal.waiting_runs()
            if not runs:
                return
            writer = self.client.get_run(self._run(parent).info.run_id).data.tags.get(layout.WRITER)
            if writer in self.writers:
                self._send_trials([run for run in runs if run != PARENT_RUN])
                self._send(parent)
                return
        raise Overtaken

    def _keep_sending(self, closing: threading.Event) -> None:
        is_failing = False
        while not closing.wait(_INTERVAL_SECONDS):
            try:
                self.send()
                is_failing = False
            except (TrackingError, Overtaken) as error:
                if not is_failing:
                    logger.warning("MLflow is not taking writes, so they wait while trials go on: %s", error)
                is_failing = True
        with suppress(TrackingError, Overtaken):
            self.send()

    def _send_trials(self, runs: list[int]) -> None:
        """Send each run. One that a server refuses, as for a model's size, does not hold up the rest."""
        refusal = None
        for run in runs:
            try:
                self._send(self.journal.waiting(run))
            except (MlflowException, requests.HTTPError) as error:
                if not _is_refusal(error):
                    raise
                refusal = error
        if refusal:
            raise refusal

    def _send(self, batch: PendingWrites) -> None:
        if batch.writes:
            run = self._run(batch)
            try:
                self._apply(run, batch)
            except MlflowException:
                if self.client.get_run(run.info.run_id).info.lifecycle_stage == "active":
                    raise  # Otherwise the user deleted the run, and wants no more of it.
        self.journal.sent(batch)

    def _apply(self, run: Run, batch: PendingWrites) -> None:
        write_run(self.client, run, replace(batch, files=self._without_samples(run, batch)))
        last = next((write for write in reversed(batch.writes) if write.status), None)
        if last and last.status == "RUNNING":
            self.client.update_run(run.info.run_id, status=last.status)
        elif last:
            self._end(run, last)

    def _end(self, run: Run, write: Write) -> None:
        if write.run in self._may_exist:  # A retried request may have created the run twice.
            for duplicate in runs_with_key(self.client, self.experiment_id, self._key(write.run)):
                if duplicate.info.run_id != run.info.run_id and duplicate.info.lifecycle_stage == "active":
                    self.client.set_terminated(duplicate.info.run_id, "KILLED")
                    self.client.delete_run(duplicate.info.run_id)
        self.client.set_terminated(run.info.run_id, write.status, write.milliseconds)
        self._may_exist.add(write.run)
        if write.run != PARENT_RUN:
            del self._runs[write.run]

    def _without_samples(self, run: Run, batch: PendingWrites) -> dict[str, bytes]:
        """Return the files that may go to MLflow, and keep the others in the folder of pictures."""
        if self.pictures is None or is_local(self.client.tracking_uri, run):
            return batch.files
        harmless = {name for write in batch.writes for name in write.without_samples}
        kept = set(filter(_may_show_samples, batch.files)) - harmless
        folder = self.pictures if batch.run == PARENT_RUN else self.pictures / str(batch.run)
        write_files(folder, {name: batch.files[name] for name in kept})
        return {name: content for name, content in batch.files.items() if name not in kept}

    def _key(self, run: int) -> str:
        return self.search_id if run == PARENT_RUN else f"{self.search_id}/{run}"

    def _run(self, batch: PendingWrites) -> Run:
        """Return the batch's run, which an earlier attempt or an earlier driver may have created."""
        if batch.run in self._runs:
            return self._runs[batch.run]
        # Only a trial's first write has parameters, so without them its run has been created before.
        is_new = batch.run not in self._may_exist and bool(batch.writes[0].params)
        self._may_exist.add(batch.run)
        found = None if is_new else find_run(self.client, self.experiment_id, self._key(batch.run))
        self._runs[batch.run] = found or self._create(batch.writes[0])
        if is_new and not is_server(self.client.tracking_uri):  # Only a server can create a duplicate.
            self._may_exist.remove(batch.run)
        return self._runs[batch.run]

    def _create(self, first: Write) -> Run:
        tags = first.tags | {layout.KEY: self._key(first.run), layout.VERSION: str(layout.LAYOUT_VERSION)}
        if first.run != PARENT_RUN:
            tags[layout.PARENT] = self._runs[PARENT_RUN].info.run_id
        elif self.writers[-1]:
            tags[layout.WRITER] = self.writers[-1]
        return self.client.create_run(self.experiment_id, first.milliseconds, tags, first.name)


def write_run(client: MlflowClient, run: Run, batch: PendingWrites) -> None:
    """Write all but the status. No file of the batch may show a sample that has to stay at home."""
    writes = batch.writes
    tags = {name: value for write in writes for name, value in write.tags.items()}
    params = {name: value for write in writes for name, value in write.params.items()}
    history = next((write.plot for write in reversed(writes) if write.plot), None)
    plots = {layout.LOSS_PLOT: loss_plot(history, tags.get("state", ""))} if history else {}
    # Artifacts go first, so that a run that reads as ended has them.
    Artifacts(client, run).write(batch.files | plots)
    client.log_batch(
        run.info.run_id,
        metrics=[
            Metric(layout.key_for(name), value, write.milliseconds, write.step)
            for write in writes
            for name, value in write.metrics.items()
        ],
        params=[Param(name, value) for name, value in params.items()],
        tags=[RunTag(name, value) for name, value in tags.items()],
        synchronous=True,
    )


def _may_show_samples(name: str) -> bool:
    """Return whether it is a picture, or a file of a user's function, which may hold anything."""
    return name == layout.THUMBNAILS or name.endswith(".png") or name.startswith(f"{layout.RUN_FOLDER}/")


def _is_refusal(error: MlflowException | requests.HTTPError) -> bool:
    if isinstance(error, MlflowException):
        return error.get_http_status_code() in (400, 413)
    return error.response is not None and error.response.status_code in (400, 413)


def send_leftovers(name: str) -> None:
    """Send what an earlier driver on this machine could not. A driver that is alive sends it itself."""
    unsent = locations.recall(name, "unsent")
    if not unsent:
        return
    place = unsent["experiment_id"], unsent["search_id"]
    writers = unsent.get("writers", [None])
    pictures = None if unsent.get("send_samples") else pictures_folder(name, unsent["search_id"])
    try:
        with suppress(Busy), SearchLock(name, study_url(name, unsent["study"])).held(wait=0):
            storage = Storage(unsent["storage"], unsent["folder"], retry_seconds=0)
            journal = Journal(storage)
            client = open_client(unsent["uri"])
            with failing_as(""):
                parent = find_run(client, *place)
                if parent and journal.waiting_runs() and has_gone_on(client, parent, storage, writers):
                    raise Overtaken
            Sender(journal, client, *place, writers, pictures).send()
            locations.forget(name, "unsent")
    except ShiftuneError as error:
        logger.warning("Part of %s has yet to reach MLflow: %s", name, error)
