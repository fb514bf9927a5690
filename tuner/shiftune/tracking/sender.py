"""Sending the journal to MLflow, in batches, off the scheduling loop."""

import logging
import tempfile
import threading
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from shiftune.plots import loss_plot
from shiftune.tracking import layout
from shiftune.tracking.journal import PARENT_RUN, Journal, Write
from shiftune.tracking.store import without_password
from shiftune_models.errors import ShiftuneError

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 3


class Sender:
    """While it is open, a thread sends what the journal holds. Closing sends the rest."""

    def __init__(self, journal: Journal, client: MlflowClient, experiment_id: str, search_id: str) -> None:
        self._journal, self._client, self._experiment_id, self._search_id = (
            journal,
            client,
            experiment_id,
            search_id,
        )
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, name="shiftune-mlflow", daemon=True)

    def __enter__(self) -> "Sender":
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._closing.set()
        self._thread.join()
        if (problem := self._try_sending()) and kind is None:
            raise ShiftuneError(
                f"MLflow has not received all of this search ({problem}). Nothing is lost: run the same "
                "command again when it is back."
            )

    def _keep_sending(self) -> None:
        earlier = None
        while not self._closing.wait(_INTERVAL_SECONDS):
            problem = self._try_sending()
            if problem and not earlier:
                logger.warning(
                    "MLflow is not taking writes, so they wait on disk while the search goes on: %s", problem
                )
            earlier = problem

    def _try_sending(self) -> str | None:
        """What went wrong, if anything did."""
        try:
            # The parent goes last, so that it never names a winner whose run is not there yet.
            parent = self._journal.waiting(PARENT_RUN)
            for run in self._journal.waiting_runs():
                if run != PARENT_RUN:
                    self._send(run, *self._journal.waiting(run))
            if parent[0]:
                self._send(PARENT_RUN, *parent)
        except Exception as error:  # each kind of store raises its own
            return without_password(f"{type(error).__name__}: {error}".splitlines()[0])[:300]
        return None

    def _send(self, run: int, writes: dict[int, Write], files: dict[str, bytes]) -> None:
        run_id = self._run_id(run)
        try:
            self._apply(run_id, list(writes.values()), files)
        except MlflowException:
            if self._client.get_run(run_id).info.lifecycle_stage == "active":
                raise  # otherwise the user deleted the run, and wants no more of it
        self._journal.sent(list(writes))

    def _apply(self, run_id: str, writes: list[Write], files: dict[str, bytes]) -> None:
        tags = {name: value for write in writes for name, value in write.tags.items()}
        params = {name: value for write in writes for name, value in write.params.items()}
        history = next((write.plot for write in reversed(writes) if write.plot), None)
        plots = {layout.LOSS_PLOT: loss_plot(history, tags.get("state", ""))} if history else {}
        # Artifacts first: a run that reads as ended has them.
        if files or plots:
            with tempfile.TemporaryDirectory() as scratch:
                for name, content in (files | plots).items():
                    Path(scratch, name).parent.mkdir(exist_ok=True)
                    Path(scratch, name).write_bytes(content)
                self._client.log_artifacts(run_id, scratch)
        self._client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, w.milliseconds, w.step)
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
            self._client.set_terminated(run_id, last.status, last.milliseconds)

    def _run_id(self, run: int) -> str:
        if known := self._journal.run_id(run):
            return known
        key = self._search_id if run == PARENT_RUN else f"{self._search_id}/{run}"
        # An earlier attempt may have created the run and then lost the answer.
        found = self._client.search_runs(
            [self._experiment_id], f"tags.`{layout.KEY}` = '{key}'", ViewType.ALL, 1
        )
        if found:
            run_id = found[0].info.run_id
        else:
            first = next(iter(self._journal.waiting(run)[0].values()))
            tags = first.tags | {layout.KEY: key, layout.VERSION: str(layout.LAYOUT_VERSION)}
            if run != PARENT_RUN:
                tags[layout.PARENT] = self._run_id(PARENT_RUN)
            run_id = self._client.create_run(
                self._experiment_id, first.milliseconds, tags, first.name
            ).info.run_id
        self._journal.set_run_id(run, run_id)
        return run_id
