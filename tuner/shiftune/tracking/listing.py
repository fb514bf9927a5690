"""All searches in an MLflow store."""

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from mlflow.entities import Run

from shiftune.records import RECORD_VERSION
from shiftune.system.home import SHOWN_ID
from shiftune.system.urls import sqlite_file, without_password
from shiftune.tracking import layout
from shiftune.tracking.finding import fullest, pages
from shiftune.tracking.mlflow_store import explaining_failure, open_client

_STATES = {"RUNNING": "running", "FINISHED": "finished", "FAILED": "failed"}


@dataclass(frozen=True)
class SearchRecord:
    """One search in a list. `state` is running, finished, failed or stopped, and `trials` is its budget."""

    name: str
    id: str
    state: str
    started: str
    user: str | None
    trials: int | None
    winner: int | None
    verdict: str | None
    store: str

    @property
    def reference(self) -> str:
        """NAME@ID, which means this search on any machine."""
        return f"{self.name}@{self.id[:SHOWN_ID]}"

    def to_row(self) -> dict[str, Any]:
        return asdict(self)

    def to_dict(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION, **asdict(self)}


def searches_in(uri: str) -> list[SearchRecord]:
    if (file := sqlite_file(uri)) and not file.is_file():  # opening it would create it
        return []
    client, twins = open_client(uri), dict[str, list[Run]]()
    with explaining_failure(uri):
        experiments = [found.experiment_id for found in pages(client.search_experiments)]
        condition = f"tags.`{layout.SEARCH}` != ''"
        for run in pages(client.search_runs, experiment_ids=experiments, filter_string=condition):
            twins.setdefault(run.data.tags.get(layout.KEY, run.info.run_id), []).append(run)
    return [_record(key, parent, uri) for key, runs in twins.items() if (parent := fullest(runs))]


def _record(search_id: str, parent: Run, uri: str) -> SearchRecord:
    tags, started = parent.data.tags, datetime.fromtimestamp(parent.info.start_time / 1000, UTC)
    is_chosen = json.loads(tags.get(layout.SELECTION, "{}")).get("winner") is not None
    winner = int(tags["winner"]) if is_chosen else None  # the tag follows the user's labels
    return SearchRecord(
        *(tags[layout.SEARCH], search_id, _STATES.get(parent.info.status, "stopped")),
        *(started.isoformat(timespec="milliseconds"), tags.get(layout.USER)),
        *(int(tags["trials"]) if "trials" in tags else None, winner),
        *(tags.get("verdict") if is_chosen else None, without_password(uri)),
    )
