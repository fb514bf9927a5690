"""A database of MLflow's whose artifacts have moved. MLflow stores absolute paths, and cannot change them."""

import logging
import os
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType
from sqlalchemy.exc import OperationalError

from shiftune.system.home import home
from shiftune.system.moves import former_homes, relocated, remember_place
from shiftune.system.urls import first_line, local_path, sqlite_file
from shiftune.tracking import layout
from shiftune.tracking.finding import pages
from shiftune_models.io.files import copy

logger = logging.getLogger(__name__)

_OF_ITS_RUNS = "run_id IN (SELECT run_uuid FROM runs WHERE experiment_id = :experiment)"
_PATHS = (
    ("model_versions", "source", _OF_ITS_RUNS),
    ("model_versions", "storage_location", _OF_ITS_RUNS),
    ("runs", "artifact_uri", "experiment_id = :experiment"),
    ("experiments", "artifact_location", "experiment_id = :experiment"),
)


def artifact_folder(uri: str) -> Path:
    """Of a database, which has no place of its own for them."""
    return (file.parent if (file := sqlite_file(uri)) else home()) / layout.ARTIFACTS


def follow_artifacts(client: MlflowClient) -> None:
    uri, here = client.tracking_uri, artifact_folder(client.tracking_uri).resolve()
    every = pages(client.search_experiments, view_type=ViewType.ALL)
    places = [
        (each, old) for each in every if (old := local_path(each.artifact_location)) and old.resolve() != here
    ]
    # Ours come first, since they show where the home lay.
    for experiment, old in sorted(places, key=lambda place: place[1].name != layout.ARTIFACTS):
        try:
            if new := _new_place(client, experiment, old, here):
                _repoint(uri, experiment, new)
        except (OperationalError, OSError) as error:
            logger.warning("MLflow still looks for artifacts in %s: %s", old, first_line(error))


def _new_place(client: MlflowClient, experiment: Experiment, old: Path, here: Path) -> Path | None:
    """None if they lie where their owner put them."""
    if sqlite_file(client.tracking_uri) is None:  # a database server is not copied, so the original keeps it
        return here if old in [x / layout.ARTIFACTS for x in former_homes()] and not old.exists() else None
    is_homes = here.parent == home()
    if old.name != layout.ARTIFACTS:  # such as MLflow's own mlruns/0
        return Path(new) if is_homes and (new := relocated(str(old))) != str(old) else None
    found = pages(client.search_runs, experiment_ids=[experiment.experiment_id], run_view_type=ViewType.ALL)
    runs = [run.info.run_id for run in found]
    some_here, some_there = (any(os.path.isdir(x / run) for run in runs) for x in (here, old))  # noqa: PTH112
    # Without files in either, it is ours if it lay in a home.
    is_ours = is_homes and not some_there and (not runs or old.parent in former_homes())
    if not (some_here or is_ours):
        return None
    if is_homes:
        remember_place(old.parent)
    _gather(runs, old, here)
    return here


def _gather(runs: list[str], old: Path, here: Path) -> None:
    """Version 1 went on writing to the old folder."""
    for file in (file for run in runs for file in (old / run).rglob("*") if file.is_file()):
        place = here / file.relative_to(old)
        if not place.exists():
            copy(file, place)


def _repoint(uri: str, experiment: Experiment, here: Path) -> None:
    old = experiment.artifact_location
    values = {
        "experiment": int(experiment.experiment_id),
        "old": old,
        "new": here.as_uri(),
        "length": len(old),
    }
    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).begin() as connection:
        for table, column, rows in _PATHS:
            change = f"UPDATE {table} SET {column} = replace({column}, :old, :new)"
            condition = f"{rows} AND substr({column}, 1, :length) = :old"
            connection.execute(sqlalchemy.text(f"{change} WHERE {condition}"), values)
