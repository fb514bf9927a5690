"""All searches in an MLflow store."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from shiftune.records import RECORD_VERSION
from shiftune.system.urls import sqlite_file, without_password
from shiftune.tracking import layout
from shiftune.tracking.finding import by_search_id, pages
from shiftune.tracking.mlflow_store import explaining_failure, open_client
from shiftune.tracking.views import LEADERBOARD, add_views, view_link
from shiftune_models.configuration.origins import SHOWN_ID

_MOST_LINKS = 5
_STATES = {"RUNNING": "running", "FINISHED": "finished", "FAILED": "failed"}


@dataclass(frozen=True)
class SearchRecord:
    """One search in a list. `trials` is its budget.

    `state` is running, finished, failed or stopped, or deleting if `delete` was interrupted.
    """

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
    return [_record(key, parent, uri) for key, parent in _parents(uri).items()]


def leaderboard_links(uri: str) -> dict[str, str]:
    """Within the UI, for the newest searches. Those of version 1 get their views now."""
    client, links = open_client(uri), {}
    for parent in sorted(_parents(uri).values(), key=lambda run: -run.info.start_time)[:_MOST_LINKS]:
        with suppress(MlflowException, SQLAlchemyError):  # the store may be read-only
            add_views(client, experiment := client.get_experiment(parent.info.experiment_id))
            links[experiment.name] = view_link(experiment.experiment_id, LEADERBOARD)
    return links


def _parents(uri: str) -> dict[str, Run]:
    """By their searches' ids."""
    if (file := sqlite_file(uri)) and not file.is_file():  # opening it would create it
        return {}
    client = open_client(uri)
    with explaining_failure(uri):
        experiments = [found.experiment_id for found in pages(client.search_experiments)]
        condition = f"tags.`{layout.SEARCH}` != ''"
        return by_search_id(pages(client.search_runs, experiment_ids=experiments, filter_string=condition))


def _record(search_id: str, parent: Run, uri: str) -> SearchRecord:
    tags, started = parent.data.tags, datetime.fromtimestamp(parent.info.start_time / 1000, UTC)
    is_chosen = json.loads(tags.get(layout.SELECTION, "{}")).get("winner") is not None
    winner = int(tags["winner"]) if is_chosen else None  # the tag follows the user's labels
    state = "deleting" if layout.DELETING in tags else _STATES.get(parent.info.status, "stopped")
    return SearchRecord(
        *(tags[layout.SEARCH], search_id, state),
        *(started.isoformat(timespec="milliseconds"), tags.get(layout.USER)),
        *(int(tags["trials"]) if "trials" in tags else None, winner),
        *(tags.get("verdict") if is_chosen else None, without_password(uri)),
    )
