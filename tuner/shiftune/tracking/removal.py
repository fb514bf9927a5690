"""Taking a search out of MLflow."""

import os
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities import Run

from shiftune.system.urls import without_password
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.mlflow_store import explaining_failure
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.runs import child_runs, pages
from shiftune_models.errors import InputError
from shiftune_models.io.files import remove_folder


def removable_runs(search: StoredSearch) -> list[Run]:
    """Return the search's runs, unless a registered model needs their files.

    The parent is last, so that a search that is half deleted can still be found.
    """
    with explaining_failure(search.uri):
        runs = [*child_runs(search.client, search.parent), search.parent]
        versions = sorted(_registered_from(search, {run.info.run_id for run in runs}))
        if not versions:
            return runs
        if layout.DELETING in search.parent.data.tags:
            search.client.delete_tag(search.parent.info.run_id, layout.DELETING)
    raise InputError(
        f"{search.full_name} is kept, because the registry needs its files for {', '.join(versions)}. "
        "Delete those first, under Model registry in `shiftune ui`."
    )


def _registered_from(search: StoredSearch, run_ids: set[str]) -> set[str]:
    """Return the versions whose files lie in these runs, in every registry that may have the search."""
    noted = [uri for key, uri in search.parent.data.tags.items() if key.startswith(layout.REGISTRY)]
    known = [*noted, search.uri, os.environ.get("MLFLOW_REGISTRY_URI") or search.uri]
    found = set()
    for uri in {without_password(uri): uri for uri in known}.values():  # The later ones have their passwords.
        with explaining_failure(uri):
            for version in pages(MlflowClient(search.uri, uri).search_model_versions):
                if run_ids & {version.run_id, *(version.source or "").split("/")}:
                    found.add(f"{version.name} version {version.version}")
    return found


def begin_removal(search: StoredSearch) -> list[Run]:
    """Mark the search as being deleted, unless a model is registered from it, and return its runs.

    This marks and then looks at the registry, and `promote` registers and then looks for the mark. So one of
    them always sees the other, even from another machine.
    """
    with search.changing(), explaining_failure(search.uri):
        search.client.set_tag(search.parent.info.run_id, layout.DELETING, "true", synchronous=True)
        search.refresh()
        return removable_runs(search)


def remove_run(search: StoredSearch, run: Run) -> None:
    """Delete a run, and its files on this machine. A server frees its own with `mlflow gc`."""
    folder = Artifacts(search.client, run).folder
    if search.is_local and folder and folder.is_dir():
        with suppress(PermissionError):  # They may be another user's.
            remove_folder(folder.parent if folder.parent.name == run.info.run_id else folder)
    search.client.delete_run(run.info.run_id)  # This comes last, so that no files are left without a run.


def remove_runs(search: StoredSearch, runs: list[Run]) -> None:
    client = search.client
    with explaining_failure(search.uri):
        for run in runs:
            remove_run(search, run)
        experiment = client.get_experiment(search.experiment_id)
        if experiment.name == search.name and not client.search_runs([search.experiment_id], max_results=1):
            # A deleted experiment keeps its name from any later search.
            client.rename_experiment(search.experiment_id, f"{search.full_name} (deleted)")
            client.delete_experiment(search.experiment_id)
