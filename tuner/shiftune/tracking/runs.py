"""Queries for a search's runs.

A request to create a run can time out, be repeated, and still be served. Of such twins, which have the same
key, the one with the most params counts.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType

from shiftune.tracking import layout

_PAGE_SIZE = 1000


def pages(request: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    page = request(**arguments, max_results=_PAGE_SIZE)
    yield from page
    while page.token:
        page = request(**arguments, max_results=_PAGE_SIZE, page_token=page.token)
        yield from page


def runs_with_key(client: MlflowClient, experiment_id: str, key: str) -> list[Run]:
    return client.search_runs([experiment_id], f"tags.`{layout.KEY}` = '{key}'", ViewType.ALL)


def find_run(client: MlflowClient, experiment_id: str, key: str) -> Run | None:
    """Return the run with this key, even if it is deleted."""
    return max(runs_with_key(client, experiment_id, key), key=lambda run: len(run.data.params), default=None)


def parent_runs(client: MlflowClient, name: str | None = None) -> dict[str, Run]:
    """Return the run of each search of this name, or of every search, by the search's id."""
    experiments = [experiment.experiment_id for experiment in pages(client.search_experiments)]
    condition = f"tags.`{layout.SEARCH}` " + (f"= '{name}'" if name else "!= ''")
    found: dict[str, Run] = {}
    for run in pages(client.search_runs, experiment_ids=experiments, filter_string=condition):
        key = run.data.tags.get(layout.KEY, run.info.run_id)
        found[key] = max(found.get(key, run), run, key=lambda twin: len(twin.data.params))
    return found


def child_runs(client: MlflowClient, parent: Run) -> list[Run]:
    """Return the runs of a search's trials, and any that was cut off before it had a record."""
    condition = f"tags.`{layout.PARENT}` = '{parent.info.run_id}'"
    runs = pages(client.search_runs, experiment_ids=[parent.info.experiment_id], filter_string=condition)
    return [run for run in runs if {layout.KEY, layout.RECORD} & run.data.tags.keys()]


def trial_runs(client: MlflowClient, parent: Run) -> list[tuple[Run, dict[str, Any]]]:
    """Return the run of each of a search's trials, with its record."""
    runs = child_runs(client, parent)
    return [(run, json.loads(run.data.tags[layout.RECORD])) for run in runs if layout.RECORD in run.data.tags]
