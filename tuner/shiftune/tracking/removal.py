"""Taking a search out of MLflow."""

import os
import shutil

from mlflow import MlflowClient
from mlflow.entities import Run

from shiftune.system.home import SHOWN_ID
from shiftune.system.urls import without_password
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.finding import pages, trial_runs
from shiftune.tracking.mlflow_store import explaining_failure
from shiftune.tracking.reader import StoredSearch


def runs_of(search: StoredSearch) -> list[Run]:
    """The parent is last, so that a search that is half deleted can still be found."""
    with explaining_failure(search.uri):
        return [*(run for run, _ in trial_runs(search.client, search.parent)), search.parent]


def registered_from(search: StoredSearch, runs: list[Run]) -> list[str]:
    """The versions whose files lie in these runs, in every registry that the search is known to be in."""
    noted = [uri for key, uri in search.parent.data.tags.items() if key.startswith(layout.REGISTRY)]
    known = [*noted, search.uri, os.environ.get("MLFLOW_REGISTRY_URI") or search.uri]
    own, found = {run.info.run_id for run in runs}, []
    for uri in {without_password(uri): uri for uri in known}.values():  # the later ones have their passwords
        with explaining_failure(uri):
            versions = pages(MlflowClient(search.uri, uri).search_model_versions)
            found += [
                f"{x.name} version {x.version}"
                for x in versions
                if x.run_id in own or own & set((x.source or "").split("/"))
            ]
    return sorted(set(found))


def remove_runs(search: StoredSearch, runs: list[Run]) -> None:
    """Their files go too, where they lie on this machine. A server frees its own with `mlflow gc`."""
    client = search.client
    with explaining_failure(search.uri):
        for run in runs:
            client.delete_run(run.info.run_id)
            if search.is_local and (folder := Artifacts(client, run).folder):
                shutil.rmtree(
                    folder.parent if folder.parent.name == run.info.run_id else folder, ignore_errors=True
                )
        experiment = client.get_experiment(search.experiment_id)
        if experiment.name == search.name and not client.search_runs([search.experiment_id], max_results=1):
            # A deleted experiment keeps its name from any later search.
            client.rename_experiment(search.experiment_id, f"{search.name}@{search.id[:SHOWN_ID]} (deleted)")
            client.delete_experiment(search.experiment_id)
