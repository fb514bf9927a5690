"""Sending the journal to MLflow, in batches, off the scheduling loop."""

import logging
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from shiftune.reporting.loss_plot import loss_plot
from shiftune.system.failures import with_retries
from shiftune.system.urls import first_line
from shiftune.tracking import layout
from shiftune.tracking.journal import PARENT_RUN, Journal, PendingWrites
from shiftune.tracking.mlflow_store import TrackingError

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 5
_PARTING_SECONDS = 30  # for an interrupted search to send what it has
_REFUSED = (400, 413)


def _http_status(error: MlflowException | requests.HTTPError) -> int | None:
    if isinstance(error, MlflowException):
        return error.get_http_status_code()
    return None if error.response is None else error.response.status_code


class Sender:
    def __init__(self, journal: Journal, client: MlflowClient, experiment_id: str, search_id: str) -> None:
        self._journal, self._client = journal, client
        self._experiment_id, self._search_id = experiment_id, search_id
        self._run_ids: dict[int, str] = {}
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
                self._run_id(parent)
            self._send_trials([run for run in runs if run != PARENT_RUN])
            self._send(parent)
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
            except TrackingError as error:
                if not failing:
                    logger.warning("MLflow is not taking writes, so they wait while trials go on: %s", error)
                failing = True
        with suppress(TrackingError):
            self.send()

    def _send(self, batch: PendingWrites) -> None:
        if batch.writes:
            run_id = self._run_id(batch)
            try:
                self._apply(run_id, batch)
            except MlflowException:
                if self._client.get_run(run_id).info.lifecycle_stage == "active":
                    raise  # otherwise the user deleted the run, and wants no more of it
        self._journal.sent(batch)

    def _apply(self, run_id: str, batch: PendingWrites) -> None:
        writes = batch.writes
        tags = {name: value for write in writes for name, value in write.tags.items()}
        params = {name: value for write in writes for name, value in write.params.items()}
        history = next((write.plot for write in reversed(writes) if write.plot), None)
        plots = {layout.LOSS_PLOT: loss_plot(history, tags.get("state", ""))} if history else {}
        # Artifacts first: a run that reads as ended has them.
        if files := batch.files | plots:
            with tempfile.TemporaryDirectory() as scratch:
                for name, content in files.items():
                    Path(scratch, name).parent.mkdir(exist_ok=True)
                    Path(scratch, name).write_bytes(content)
                self._client.log_artifacts(run_id, scratch)
        self._client.log_batch(
            run_id,
            metrics=[
                Metric(re.sub(r"[^\w .-]", "_", name), value, w.milliseconds, w.step)
                for w in writes
                for name, value in w.metrics.items()
            ],
            params=[Param(name, value) for name, value in params.items()],
            tags=[RunTag(name, value) for name, value in tags.items()],
            synchronous=True,
        )
        last = next((write for write in reversed(writes) if write.status), None)
        if last and last.status == "RUNNING":
            self._client.update_run(run_id, status=last.status)
        elif last:
            self._remove_twins(batch.run)
            self._client.set_terminated(run_id, last.status, last.milliseconds)

    def _key(self, run: int) -> str:
        return self._search_id if run == PARENT_RUN else f"{self._search_id}/{run}"

    def _existing(self, run: int) -> list[Run]:
        condition = f"tags.`{layout.KEY}` = '{self._key(run)}'"
        return self._client.search_runs([self._experiment_id], condition, ViewType.ALL)

    def _run_id(self, batch: PendingWrites) -> str:
        if batch.run not in self._run_ids:
            # An earlier attempt, or an earlier driver, may have created the run.
            is_new = batch.run not in self._may_exist and bool(batch.writes[0].params)
            self._may_exist.add(batch.run)
            if found := [] if is_new else self._existing(batch.run):
                run = max(found, key=lambda run: len(run.data.params))
            else:
                first = batch.writes[0]
                tags = first.tags | {layout.KEY: self._key(batch.run)}
                tags[layout.VERSION] = str(layout.LAYOUT_VERSION)
                if batch.run != PARENT_RUN:
                    tags[layout.PARENT] = self._run_ids[PARENT_RUN]
                run = self._client.create_run(self._experiment_id, first.milliseconds, tags, first.name)
            self._run_ids[batch.run] = run.info.run_id
        return self._run_ids[batch.run]

    def _remove_twins(self, run: int) -> None:
        """A request to create a run can time out, be repeated, and still be served."""
        for twin in self._existing(run):
            if twin.info.run_id != self._run_ids[run] and twin.info.lifecycle_stage == "active":
                self._client.set_terminated(twin.info.run_id, "KILLED")
                self._client.delete_run(twin.info.run_id)
