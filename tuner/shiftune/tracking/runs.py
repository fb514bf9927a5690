"""Queries for a search's runs.

A request to create a run can time out, be repeated, and still be served. Of such twins, which have the same
key, the one with the most params counts.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from shiftune.tracking import database, layout

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

_PAGE_SIZE = 1000
_ACTIVE, _ALL = 1, 3  # These are the values of MLflow's ViewType.


def pages(request: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    page = request(**arguments, max_results=_PAGE_SIZE)
    yield from page
    while page.token:
        page = request(**arguments, max_results=_PAGE_SIZE, page_token=page.token)
        yield from page


def experiments(client: MlflowClient) -> list[Experiment]:
    """Return every experiment, even those that are deleted."""
    file = database.file_of(client.tracking_uri)
    return database.experiments(file) if file else [*pages(client.search_experiments, view_type=_ALL)]


def _tagged(
    client: MlflowClient, experiment_ids: list[str], tag: str, value: str | None, with_deleted: bool = False
) -> list[Run]:
    """Return the runs whose tag has this value, or any value if it is None. The newest is first."""
    file = database.file_of(client.tracking_uri)
    if file:
        return database.tagged_runs(file, experiment_ids, tag, value, with_deleted)
    condition = f"tags.`{tag}` " + (f"= '{value}'" if value else "!= ''")
    view = _ALL if with_deleted else _ACTIVE
    return [
        *pages(client.search_runs, experiment_ids=experiment_ids, filter_string=condition, run_view_type=view)
    ]


def runs_with_key(client: MlflowClient, experiment_id: str, key: str) -> list[Run]:
    return _tagged(client, [experiment_id], layout.KEY, key, with_deleted=True)


def find_run(client: MlflowClient, experiment_id: str, key: str) -> Run | None:
    """Return the run with this key, even if it is deleted."""
    return max(runs_with_key(client, experiment_id, key), key=lambda run: len(run.data.params), default=None)


def parent_runs(client: MlflowClient, name: str | None = None) -> dict[str, Run]:
    """Return the run of each search of this name, or of every search, by the search's id."""
    active = [each.experiment_id for each in experiments(client) if each.lifecycle_stage == "active"]
    found: dict[str, Run] = {}
    for run in _tagged(client, active, layout.SEARCH, name):
        key = run.data.tags.get(layout.KEY, run.info.run_id)
        found[key] = max(found.get(key, run), run, key=lambda twin: len(twin.data.params))
    return found


def child_runs(client: MlflowClient, parent: Run) -> list[Run]:
    """Return the runs of a search's trials, and any that was cut off before it had a record."""
    runs = _tagged(client, [parent.info.experiment_id], layout.PARENT, parent.info.run_id)
    return [run for run in runs if {layout.KEY, layout.RECORD} & run.data.tags.keys()]


def trial_runs(client: MlflowClient, parent: Run) -> list[tuple[Run, dict[str, Any]]]:
    """Return the run of each of a search's trials, with its record."""
    runs = child_runs(client, parent)
    return [(run, json.loads(run.data.tags[layout.RECORD])) for run in runs if layout.RECORD in run.data.tags]
