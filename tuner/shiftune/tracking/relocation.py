"""Pointing a database at artifacts that have moved. MLflow stores absolute paths, and cannot change them."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from shiftune.migrations.runs import gather_artifacts
from shiftune.system.home import home
from shiftune.system.moves import former_homes, relocated, remember_place
from shiftune.system.urls import first_line, local_path, sqlite_file
from shiftune.tracking import layout
from shiftune.tracking.runs import experiments, pages

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

logger = logging.getLogger(__name__)

_OF_ITS_RUNS = "run_id IN (SELECT run_uuid FROM runs WHERE experiment_id = :experiment)"
_PATHS = (
    ("model_versions", "source", _OF_ITS_RUNS),
    ("model_versions", "storage_location", _OF_ITS_RUNS),
    ("runs", "artifact_uri", "experiment_id = :experiment"),
    ("experiments", "artifact_location", "experiment_id = :experiment"),
)


def artifact_folder(uri: str) -> Path:
    """Return the folder for the artifacts of a database, which has no place of its own for them."""
    file = sqlite_file(uri)
    return (file.parent if file else home()) / layout.ARTIFACTS


def follow_artifacts(client: MlflowClient) -> None:
    here = artifact_folder(client.tracking_uri).resolve()
    found = experiments(client)
    # Ours come first, since they show where the home lay.
    for experiment in sorted(found, key=lambda x: Path(x.artifact_location).name != layout.ARTIFACTS):
        old = local_path(experiment.artifact_location)
        if old is None or old.resolve() == here:
            continue
        try:
            new = _new_place(client, experiment, old, here)
            if new != old:
                _repoint(client.tracking_uri, experiment, new)
        except OSError as error:
            logger.warning("MLflow still looks for artifacts in %s: %s", old, first_line(error))


def _new_place(client: MlflowClient, experiment: Experiment, old: Path, here: Path) -> Path:
    """Return where the experiment's artifacts are now, which is `old` if their owner put them there."""
    if sqlite_file(client.tracking_uri) is None:  # A database server is not copied, so the original keeps it.
        return here if old in [x / layout.ARTIFACTS for x in former_homes()] and not old.exists() else old
    is_in_home = here.parent == home()
    if old.name != layout.ARTIFACTS:  # It may be MLflow's own mlruns/0.
        return Path(relocated(str(old))) if is_in_home else old
    from mlflow.entities import ViewType  # slow to import

    found = pages(client.search_runs, experiment_ids=[experiment.experiment_id], run_view_type=ViewType.ALL)
    runs = [run.info.run_id for run in found]
    some_here, some_there = (any(os.path.isdir(x / run) for run in runs) for x in (here, old))  # noqa: PTH112
    # Without files in either, it is ours if it lay in a home.
    is_ours = is_in_home and not some_there and (not runs or old.parent in former_homes())
    if not (some_here or is_ours):
        return old
    if is_in_home:
        remember_place(old.parent)
    gather_artifacts(runs, old, here)
    return here


def _repoint(uri: str, experiment: Experiment, new: Path) -> None:
    import sqlalchemy  # slow to import

    old = experiment.artifact_location
    values = {
        "experiment": int(experiment.experiment_id),
        "old": old,
        "new": new.as_uri(),
        "length": len(old),
    }
    try:
        with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).begin() as connection:
            for table, column, rows in _PATHS:
                change = f"UPDATE {table} SET {column} = replace({column}, :old, :new)"
                condition = f"{rows} AND substr({column}, 1, :length) = :old"
                connection.execute(sqlalchemy.text(f"{change} WHERE {condition}"), values)
    except sqlalchemy.exc.OperationalError as error:
        raise OSError(first_line(error)) from error
