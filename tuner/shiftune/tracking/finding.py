"""The searches in an MLflow store, and which of them a name means."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from shiftune.migrations.runs import experiment_of_job
from shiftune.records import RECORD_VERSION
from shiftune.state import locations
from shiftune.state.own_search import own_id
from shiftune.system.home import full_name, split_reference
from shiftune.system.urls import is_missing_file, without_password
from shiftune.tracking import layout
from shiftune.tracking.mlflow_store import explaining_failure, open_to_read
from shiftune.tracking.runs import parent_runs
from shiftune_models.errors import InputError, unknown_name

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_STATES = {"RUNNING": "running", "FINISHED": "finished", "FAILED": "failed"}


class Ambiguous(InputError):
    """Several searches go by the name."""


@dataclass(frozen=True)
class SearchRecord:
    """This is one search in a list. `trials` is its budget.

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
        """Return NAME@ID, which means this search on any machine."""
        return full_name(self.name, self.id)

    def to_row(self) -> dict[str, Any]:
        return asdict(self)

    def to_dict(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION, **asdict(self)}


def searches_in(uri: str) -> list[SearchRecord]:
    if is_missing_file(uri):
        return []
    with explaining_failure(uri):
        return [
            _record(search_id, parent, uri) for search_id, parent in parent_runs(open_to_read(uri)).items()
        ]


def find_parent(client: MlflowClient, reference: str) -> tuple[Run, int]:
    """Return the run of the search that NAME or NAME@ID means, and how many searches have its name."""
    name, given_id = split_reference(reference)
    store = without_password(client.tracking_uri)
    named = parent_runs(client, name)
    if not named:
        names = {parent.data.tags[layout.SEARCH] for parent in parent_runs(client).values()}
        raise unknown_name(f"search in {store}:", name, names)
    found = [key for key in named if key.startswith(given_id)] if given_id else _meant_here(name, named)
    if len(found) == 1:
        return named[found[0]], len(named)
    lines = "".join(_line(client, full_name(name, key), named[key]) for key in found or named)
    if found:
        raise Ambiguous(f"{len(found)} searches in {store} are called {reference}. Name one of them:{lines}")
    lacking = f"There is no search {reference} in {store}."
    if not given_id:
        lacking = f"This home's search {name} is not in {store}: it is in another store, unsent, or deleted."
    raise InputError(f"{lacking} For another of that name, give one of these:{lines}")


def _meant_here(name: str, named: dict[str, Run]) -> list[str]:
    """Return the ids of the searches that this home may mean by the name."""
    job = locations.recall(name, "job")
    search_id = own_id(name)
    if "job_id" in job:  # `submit` may have returned before the job told its search's id.
        driven = [key for key, run in named.items() if layout.job_tag(job["job_id"]) in run.data.tags]
        if driven or not search_id:
            return driven
    if search_id:
        return [search_id] if search_id in named else []
    return [key for key, run in named.items() if experiment_of_job(job) in (None, run.info.experiment_id)]


def _started(parent: Run) -> datetime:
    return datetime.fromtimestamp(parent.info.start_time / 1000, UTC)


def _line(client: MlflowClient, reference: str, parent: Run) -> str:
    experiment = client.get_experiment(parent.info.experiment_id).name
    user = f" by {parent.data.tags[layout.USER]}" if layout.USER in parent.data.tags else ""
    return f"\n  {reference}  in {experiment!r}, begun {_started(parent):%F %R} UTC{user}"


def _record(search_id: str, parent: Run, uri: str) -> SearchRecord:
    tags = parent.data.tags
    is_chosen = json.loads(tags.get(layout.SELECTION, "{}")).get("winner") is not None
    return SearchRecord(
        name=tags[layout.SEARCH],
        id=search_id,
        state="deleting" if layout.DELETING in tags else _STATES.get(parent.info.status, "stopped"),
        started=_started(parent).isoformat(timespec="milliseconds"),
        user=tags.get(layout.USER),
        trials=int(tags["trials"]) if "trials" in tags else None,
        winner=int(tags["winner"]) if is_chosen else None,  # This tag follows the user's labels.
        verdict=tags.get("verdict") if is_chosen else None,
        store=without_password(uri),
    )
