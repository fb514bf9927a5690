"""Finding a search's runs, among others' of the same name."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType

from shiftune.state import locations
from shiftune.state.own_search import own_id
from shiftune.system.home import split_reference
from shiftune.system.urls import without_password
from shiftune.tracking import layout
from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.errors import InputError, unknown_name


class Ambiguous(InputError):
    """Several searches go by the name."""


def pages(request: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    page = request(**arguments)
    yield from page
    while page.token:
        page = request(**arguments, page_token=page.token)
        yield from page


def runs_with_key(client: MlflowClient, experiment_id: str, key: str) -> list[Run]:
    return client.search_runs([experiment_id], f"tags.`{layout.KEY}` = '{key}'", ViewType.ALL)


def fullest(twins: list[Run]) -> Run | None:
    """A request to create a run can time out, be repeated, and still be served."""
    return max(twins, key=lambda run: len(run.data.params), default=None)


def by_search_id(parents: Iterable[Run]) -> dict[str, Run]:
    twins: dict[str, list[Run]] = {}
    for run in parents:
        twins.setdefault(run.data.tags.get(layout.KEY, run.info.run_id), []).append(run)
    return {key: parent for key, runs in twins.items() if (parent := fullest(runs))}


def trial_runs(client: MlflowClient, parent: Run) -> list[tuple[Run, dict[str, Any]]]:
    """Each with its record."""
    condition = f"tags.`{layout.PARENT}` = '{parent.info.run_id}'"
    runs = pages(client.search_runs, experiment_ids=[parent.info.experiment_id], filter_string=condition)
    return [(run, json.loads(record)) for run in runs if (record := run.data.tags.get(layout.RECORD))]


def find_parent(client: MlflowClient, reference: str) -> tuple[Run, int]:
    """The search's run, and how many searches have its name."""
    (name, given), store = split_reference(reference), without_password(client.tracking_uri)
    experiments = {found.experiment_id: found.name for found in pages(client.search_experiments)}

    def parents(condition: str) -> Iterator[Run]:
        condition = f"tags.`{layout.SEARCH}` {condition}"
        return pages(client.search_runs, experiment_ids=list(experiments), filter_string=condition)

    named = by_search_id(parents(f"= '{name}'"))
    if not named:
        raise unknown_name(
            f"search in {store}:", name, {x.data.tags[layout.SEARCH] for x in parents("!= ''")}
        )
    found = {key: run for key, run in named.items() if key.startswith(given)} if given else _own(name, named)
    if len(found) == 1:
        return next(iter(found.values())), len(named)
    listing = "".join(_line(name, key, run, experiments) for key, run in (found or named).items())
    if found:
        raise Ambiguous(
            f"{len(found)} searches in {store} are called {reference}. Name one of them:{listing}"
        )
    lacking = f"There is no search {reference} in {store}."
    if not given:
        lacking = f"This home's search {name} is not in {store}: it is in another store, unsent, or deleted."
    raise InputError(f"{lacking} For another of that name, give one of these:{listing}")


def _own(name: str, named: dict[str, Run]) -> dict[str, Run]:
    """Those that this home may mean."""
    job, own = locations.recall(name, "job"), own_id(name)
    # `submit` may have returned before the job told its search's id.
    tag = layout.job_tag(job["job_id"]) if "job_id" in job else None
    if driven := {key: run for key, run in named.items() if tag in run.data.tags}:
        return driven
    if own or tag:
        return {key: run for key, run in named.items() if key == own}
    link = job.get("mlflow_link")  # all that version 1 knew of a job's search
    return {key: x for key, x in named.items() if not link or link.endswith(f"/{x.info.experiment_id}")}


def _line(name: str, search_id: str, parent: Run, experiments: dict[str, str]) -> str:
    started = datetime.fromtimestamp(parent.info.start_time / 1000, UTC)
    user = f" by {user}" if (user := parent.data.tags.get(layout.USER)) else ""
    experiment = experiments[parent.info.experiment_id]
    return f"\n  {name}@{search_id[:SHOWN_ID]}  in {experiment!r}, begun {started:%F %R} UTC{user}"
