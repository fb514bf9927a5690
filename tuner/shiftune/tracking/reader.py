"""Reading a search back from MLflow alone."""

import base64
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mlflow.entities import Run

from shiftune.records import Selection, TrialRecord
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.system.home import check_name
from shiftune.system.urls import first_line, without_password
from shiftune.tracking import layout
from shiftune.tracking.leftovers import send_leftovers
from shiftune.tracking.mlflow_store import (
    TrackingError,
    explaining_failure,
    open_client,
    sqlite_file,
    uri_of_search,
)
from shiftune_models.configuration.config import Config
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.inference.model_folder import BACKBONE, DESCRIPTION, WEIGHTS
from shiftune_models.io.documents import check_version, parse_yaml
from shiftune_models.tasks import stored_task

T = TypeVar("T", SearchData, Selection, TrialRecord)


class StoredSearch:
    """The latest search of this name."""

    def __init__(self, name: str, uri: str | None = None) -> None:
        self.name = check_name(name)
        self.uri = uri or uri_of_search(name)
        if (file := sqlite_file(self.uri)) and not file.is_file():  # opening it would create it
            raise InputError(
                f"There is no search {name!r}: {file} does not exist. Run this where the search ran, or set "
                "SHIFTUNE_HOME or MLFLOW_TRACKING_URI."
            )
        self.client = open_client(self.uri)
        send_leftovers(name)
        with explaining_failure(self.uri):
            self._parent = self._find_parent()
        tags, self.experiment_id = self._parent.data.tags, self._parent.info.experiment_id
        check_version(int(tags[layout.VERSION]), layout.LAYOUT_VERSION, f"The search {name}")
        self.selection = _from_json(Selection, json.loads(tags.get(layout.SELECTION, "{}")))

    def trials(self) -> list[TrialRecord]:
        info = self._parent.info
        with explaining_failure(self.uri):
            runs = self._runs([info.experiment_id], f"tags.`{layout.PARENT}` = '{info.run_id}'")
            tagged = [(run.info.run_id, run.data.tags.get(layout.RECORD)) for run in runs]
            records = [_from_json(TrialRecord, json.loads(x) | {"run_id": run}) for run, x in tagged if x]
        return sorted(records, key=lambda record: record.number)

    def run_of(self, number: int) -> str:
        for record in self.trials():
            if record.number == number and record.run_id:
                return record.run_id
        raise self.no_trial(number)

    def no_trial(self, number: int) -> InputError:
        cure = f"`shiftune trials {self.name}` lists them."
        return InputError(f"The search {self.name} has no trial {number}. {cure}")

    @cached_property
    def data(self) -> SearchData:
        stored = json.loads(self._read(layout.DATA))
        return _from_json(SearchData, stored | {"task": stored_task(stored)})

    def config(self, trial: TrialRecord) -> Config:
        return Config.from_dict(parse_yaml(self._read(layout.CONFIG, trial)))

    def model_files(self, trial: TrialRecord) -> dict[str, bytes]:
        files = {name: self._read(f"{layout.MODEL}/{name}", trial) for name in (DESCRIPTION, WEIGHTS)}
        return files | ({BACKBONE: self._read(BACKBONE)} if self.config(trial).model.frozen else {})

    def outputs(self, trial: TrialRecord) -> TrialOutputs:
        return TrialOutputs.from_bytes(self._read(layout.OUTPUTS, trial), self.data.task)

    def curves(self, trial: TrialRecord) -> list[dict[str, float]]:
        return [] if trial.state == "running" else json.loads(self._read(layout.CURVES, trial))["reports"]

    def audit_confusion(self, trial: TrialRecord) -> list[list[int]] | None:
        audited = trial.audit_accuracy is not None
        return json.loads(self._read(layout.CONFUSION, trial))["cells"] if audited else None

    def thumbnails(self) -> dict[int, bytes]:
        """PNGs by row of the scoring sample. There are none until a search ends, and none of vectors."""
        with explaining_failure(self.uri):
            present = [artifact.path for artifact in self.client.list_artifacts(self._parent.info.run_id)]
        stored = json.loads(self._read(layout.THUMBNAILS))["pictures"] if layout.THUMBNAILS in present else {}
        return {int(row): base64.b64decode(picture) for row, picture in stored.items()}

    def keep_report(self, page: str) -> None:
        with explaining_failure(self.uri):
            self.client.log_text(self._parent.info.run_id, page, layout.REPORT)

    def _read(self, artifact: str, trial: TrialRecord | None = None) -> bytes:
        """Of a trial's run, or else of the parent."""
        run_id = (trial and trial.run_id) or self._parent.info.run_id
        with tempfile.TemporaryDirectory() as scratch:
            try:
                return Path(self.client.download_artifacts(run_id, artifact, scratch)).read_bytes()
            except Exception as error:  # each kind of artifact store raises its own
                owner = f"Trial {trial.number} of {self.name}" if trial else f"The search {self.name}"
                why = f"({first_line(error)})"
                if trial and trial.state != "complete":
                    why = f"It is {trial.state}. {trial.reason or ''}"
                raise TrackingError(f"{owner} has no {artifact} in MLflow. {why}") from error

    def _find_parent(self) -> Run:
        experiments = [found.experiment_id for found in _pages(self.client.search_experiments)]
        for run in self._runs(experiments, f"tags.`{layout.SEARCH}` = '{self.name}'"):
            return run
        known = {x.data.tags[layout.SEARCH] for x in self._runs(experiments, f"tags.`{layout.SEARCH}` != ''")}
        raise unknown_name(f"search in {without_password(self.uri)}:", self.name, known)

    def _runs(self, experiments: list[str], condition: str) -> Iterator[Run]:
        """Newest first."""
        return _pages(self.client.search_runs, experiment_ids=experiments, filter_string=condition)


def _pages(request: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    page = request(**arguments)
    yield from page
    while page.token:
        page = request(**arguments, page_token=page.token)
        yield from page


def _from_json(kind: type[T], stored: dict[str, Any]) -> T:
    return kind(**{field.name: stored[field.name] for field in fields(kind) if field.name in stored})
