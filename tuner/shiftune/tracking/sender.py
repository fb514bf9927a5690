"""Sending the journal to MLflow, in batches, off the scheduling loop."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from shiftune.reporting.loss_plot import loss_plot
from shiftune.system.failures import with_retries
from shiftune.system.urls import first_line, sqlite_file
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts, write_files
from shiftune.tracking.finding import fullest, runs_with_key
from shiftune.tracking.histories import insert_earlier_points
from shiftune.tracking.journal import PARENT_RUN, Journal, PendingWrites
from shiftune.tracking.mlflow_store import TrackingError, is_local, is_server
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 5
_PARTING_SECONDS = 30  # for an interrupted search to send what it has
_REFUSED = (400, 413)


def _http_status(error: MlflowException | requests.HTTPError) -> int | None:
    if isinstance(error, MlflowException):
        return error.get_http_status_code()
    return None if error.response is None else error.response.status_code


class Overtaken(ShiftuneError):
    def __init__(self) -> None:
        super().__init__(
            "Another copy of this home has gone on with the search. Nothing is lost: run the search again "
            "here, and it goes on as one of its own."
        )


class Sender:
    def __init__(
        self,
        journal: Journal,
        client: MlflowClient,
        experiment_id: str,
        search_id: str,
        writers: Sequence[str | None] = (None,),
        pictures: Path | None = None,
    ) -> None:
        """It writes while the search's last writer is one of `writers`, whose last is its own driver.

        What shows a sample goes to the folder `pictures`, if one is given and MLflow is not on this machine.
        """
        self._journal, self._client, self._writers, self._pictures = journal, client, writers, pictures
        self._experiment_id, self._search_id = experiment_id, search_id
        self._runs: dict[int, Run] = {}  # the parent, and those that have not ended
        self._only: set[int] = set()  # made at the first attempt in a database, so without a twin
        self._may_exist = {PARENT_RUN, *journal.waiting_runs()}

    @contextmanager
    def sending(self, retry_seconds: float) -> Iterator[None]:
        """Meanwhile, a thread sends what the journal holds. At the end, MLflow is waited for."""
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
        try:
            # The parent goes last, so that it never names a winner whose run is not there yet.
            parent = self._journal.waiting(PARENT_RUN)
            runs = self._journal.waiting_runs()
            if runs:
                tags = self._client.get_run(self._run(parent).info.run_id).data.tags
                if tags.get(layout.WRITER) not in self._writers:
                    raise Overtaken
            self._send_trials([run for run in runs if run != PARENT_RUN])
            self._send(parent)
        except Overtaken:
            raise
        except Exception as error:  # each kind of store raises its own
            raise TrackingError(first_line(error)) from error

    def _send_trials(self, runs: list[int]) -> None:
        """What a server refuses, such as a model past its size limit, waits without holding up the rest."""
        refusal = None
        for run in runs:
            try:
                self._send(self._journal.waiting(run))
            except (MlflowException, requests.HTTPError) as error:
                if _http_status(error) not in _REFUSED:
                    raise
                refusal = error
        if refusal:
            raise refusal

    def _keep_sending(self, closing: threading.Event) -> None:
        failing = False
        while not closing.wait(_INTERVAL_SECONDS):
            try:
                self.send()
                failing = False
            except (TrackingError, Overtaken) as error:
                if not failing:
                    logger.warning("MLflow is not taking writes, so they wait while trials go on: %s", error)
                failing = True
        with suppress(TrackingError, Overtaken):
            self.send()

    def _send(self, batch: PendingWrites) -> None:
        if batch.writes:
            run = self._run(batch)
            try:
                self._apply(run, batch)
            except MlflowException:
                if self._client.get_run(run.info.run_id).info.lifecycle_stage == "active":
                    raise  # otherwise the user deleted the run, and wants no more of it
        self._journal.sent(batch)

    def _apply(self, run: Run, batch: PendingWrites) -> None:
        run_id, writes = run.info.run_id, batch.writes
        tags = {name: value for write in writes for name, value in write.tags.items()}
        params = {name: value for write in writes for name, value in write.params.items()}
        history = next((write.plot for write in reversed(writes) if write.plot), None)
        plots = {layout.LOSS_PLOT: loss_plot(history, tags.get("state", ""))} if history else {}
        # Artifacts first: a run that reads as ended has them.
        Artifacts(self._client, run).write(self._may_leave(run, batch) | plots)
        metrics = [
            Metric(re.sub(r"[^\w .-]", "_", name), value, w.milliseconds, w.step)
            for w in writes
            for name, value in w.metrics.items()
        ]
        if database := sqlite_file(self._client.tracking_uri):
            metrics = insert_earlier_points(database, run_id, metrics)
        self._client.log_batch(
            run_id,
            metrics=metrics,
            params=[Param(name, value) for name, value in params.items()],
            tags=[RunTag(name, value) for name, value in tags.items()],
            synchronous=True,
        )
        last = next((write for write in reversed(writes) if write.status), None)
        if last and last.status == "RUNNING":
            self._client.update_run(run_id, status=last.status)
        elif last:
            if batch.run not in self._only:  # looking takes longer with each run in the store
                self._remove_twins(batch.run)
            self._client.set_terminated(run_id, last.status, last.milliseconds)
            if batch.run != PARENT_RUN:
                del self._runs[batch.run]
                self._only.discard(batch.run)

    def _may_leave(self, run: Run, batch: PendingWrites) -> dict[str, bytes]:
        """The files for MLflow. The others are kept here."""
        if self._pictures is None or is_local(self._client.tracking_uri, run):
            return batch.files
        plain = {name for write in batch.writes for name in write.without_samples}
        kept = {name for name in batch.files if name == layout.THUMBNAILS or name.endswith(".png")} - plain
        folder = self._pictures if batch.run == PARENT_RUN else self._pictures / str(batch.run)
        write_files(folder, {name: batch.files[name] for name in kept})
        return {name: content for name, content in batch.files.items() if name not in kept}

    def _key(self, run: int) -> str:
        return self._search_id if run == PARENT_RUN else f"{self._search_id}/{run}"

    def _existing(self, run: int) -> list[Run]:
        return runs_with_key(self._client, self._experiment_id, self._key(run))

    def _run(self, batch: PendingWrites) -> Run:
        if batch.run not in self._runs:
            # An earlier attempt, or an earlier driver, may have created the run.
            is_new = batch.run not in self._may_exist and bool(batch.writes[0].params)
            self._may_exist.add(batch.run)
            if is_new or not (run := fullest(self._existing(batch.run))):
                first = batch.writes[0]
                tags = first.tags | {layout.KEY: self._key(batch.run)}
                tags[layout.VERSION] = str(layout.LAYOUT_VERSION)
                if batch.run != PARENT_RUN:
                    tags[layout.PARENT] = self._runs[PARENT_RUN].info.run_id
                elif writer := self._writers[-1]:
                    tags[layout.WRITER] = writer
                run = self._client.create_run(self._experiment_id, first.milliseconds, tags, first.name)
                if is_new and not is_server(self._client.tracking_uri):
                    self._only.add(batch.run)
            self._runs[batch.run] = run
        return self._runs[batch.run]

    def _remove_twins(self, run: int) -> None:
        """A request to create a run can time out, be repeated, and still be served."""
        for twin in self._existing(run):
            if twin.info.run_id != self._runs[run].info.run_id and twin.info.lifecycle_stage == "active":
                self._client.set_terminated(twin.info.run_id, "KILLED")
                self._client.delete_run(twin.info.run_id)
