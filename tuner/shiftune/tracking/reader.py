"""Reading a search back from MLflow alone."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from mlflow.entities import Run

from shiftune.home import check_name
from shiftune.records import TrialRecord
from shiftune.selection.standing import Selection
from shiftune.tracking import layout
from shiftune.tracking.store import (
    explaining_failure,
    open_client,
    sqlite_file,
    uri_of_search,
    without_password,
)
from shiftune_models.config import Config
from shiftune_models.errors import InputError, ShiftuneError, unknown_name
from shiftune_models.files import check_version, read_document
from shiftune_models.model_folder import BACKBONE, DESCRIPTION, WEIGHTS


class StoredSearch:
    """The latest search of this name."""

    def __init__(self, name: str, uri: str | None = None) -> None:
        self.name = check_name(name)
        self._uri = uri or uri_of_search(name)
        if (file := sqlite_file(self._uri)) and not file.is_file():  # opening it would create it
            raise InputError(
                f"There is no search {name!r}: {file} does not exist. Run this where the search ran, or set "
                "SHIFTUNE_HOME or MLFLOW_TRACKING_URI."
            )
        self._client = open_client(self._uri)
        with explaining_failure(self._uri):
            self._parent = self._find_parent()
        tags = self._parent.data.tags
        check_version(int(tags[layout.VERSION]), layout.LAYOUT_VERSION, f"The search {name}")
        stored = json.loads(tags.get(layout.SELECTION, "{}"))
        self.selection = Selection(
            stored.get("winner"), stored.get("baseline"), stored.get("verdict", "unsure")
        )

    def trials(self) -> list[TrialRecord]:
        info = self._parent.info
        with explaining_failure(self._uri):
            runs = self._runs([info.experiment_id], f"tags.`{layout.PARENT}` = '{info.run_id}'")
            records = [_record(run) for run in runs if layout.RECORD in run.data.tags]
        return sorted(records, key=lambda record: record.number)

    def config(self, trial: TrialRecord) -> Config:
        with tempfile.TemporaryDirectory() as scratch:
            return Config.from_dict(read_document(self._download(trial, layout.CONFIG, scratch), "config"))

    def model_files(self, trial: TrialRecord) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [
                self._download(trial, f"{layout.MODEL}/{name}", scratch) for name in (DESCRIPTION, WEIGHTS)
            ]
            if self.config(trial).model.frozen:
                paths.append(self._download(trial, BACKBONE, scratch, self._parent.info.run_id))
            return {path.name: path.read_bytes() for path in paths}

    def _download(self, trial: TrialRecord, artifact: str, folder: str, run_id: str | None = None) -> Path:
        assert trial.run_id is not None
        try:
            return Path(self._client.download_artifacts(run_id or trial.run_id, artifact, folder))
        except Exception as error:  # each kind of artifact store raises its own
            why = f"It is {trial.state}. {trial.reason or ''}" if trial.state != "complete" else f"({error})"
            raise ShiftuneError(
                f"Trial {trial.number} of {self.name} has no {artifact} in MLflow. {why}"
            ) from error

    def _find_parent(self) -> Run:
        experiments = [found.experiment_id for found in _pages(self._client.search_experiments)]
        for run in self._runs(experiments, f"tags.`{layout.SEARCH}` = '{self.name}'"):
            return run
        known = {
            run.data.tags[layout.SEARCH] for run in self._runs(experiments, f"tags.`{layout.SEARCH}` != ''")
        }
        raise unknown_name(f"search in {without_password(self._uri)}:", self.name, known)

    def _runs(self, experiments: list[str], condition: str) -> Iterator[Run]:
        """Newest first."""
        return _pages(self._client.search_runs, experiment_ids=experiments, filter_string=condition)


def _pages(request: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    page = request(**arguments)
    yield from page
    while page.token:
        page = request(**arguments, page_token=page.token)
        yield from page


def _record(run: Run) -> TrialRecord:
    stored = json.loads(run.data.tags[layout.RECORD]) | {"run_id": run.info.run_id}
    return TrialRecord(**{field.name: stored[field.name] for field in fields(TrialRecord)})
