"""Finding and opening the MLflow store."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import requests
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from shiftune.state import locations
from shiftune.state.new_database import create_if_missing
from shiftune.system.environment import exported
from shiftune.system.home import home
from shiftune.system.urls import (
    SQLITE,
    first_line,
    is_http,
    local_path,
    sqlite_file,
    sqlite_uri,
    without_password,
)
from shiftune.tracking.relocation import artifact_folder, follow_artifacts
from shiftune.tracking.views import add_views
from shiftune_models.errors import InputError, ShiftuneError

logger = logging.getLogger(__name__)

_DATABASE = r"(sqlite|postgresql|mysql|mssql)(\+\w+)?:"
_HALF_TYPED = rf"(https?:|file:|{_DATABASE})(?!//)"
_QUICKLY = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}


class TrackingError(ShiftuneError):
    """MLflow did not do what it was asked. It may later."""


def local_uri() -> str:
    return sqlite_uri(home() / "mlflow.db")


def default_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri()


def is_server(uri: str) -> bool:
    """MLflow's own, or a plug-in's. A database has no place of its own for artifacts."""
    return bool(uri) and not re.match(_DATABASE, uri) and not local_path(uri)


def is_local(uri: str, run: Run) -> bool:
    """Whether its artifacts stay on this machine. A server on loopback may be the end of a tunnel."""
    return not is_server(uri) and local_path(run.info.artifact_uri) is not None


def is_relative_file(uri: str) -> bool:
    return uri.startswith(SQLITE) and not Path(uri.removeprefix(SQLITE)).is_absolute()


def uri_of_search(name: str) -> str:
    return locations.recall(name, "tracking").get("uri") or default_uri()


@contextmanager
def explaining_failure(uri: str) -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError, requests.RequestException) as error:
        cure = "Check that it is up, and the address."
        if "Invalid Host header" in str(error):
            cure = f"Add {urlsplit(without_password(uri)).netloc} to the server's --allowed-hosts."
        elif "out-of-date database schema" in str(error):
            cure = "Another release of MLflow wrote it. Back it up, and run `mlflow db upgrade` on that URI."
        elif isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
            cure = "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
        raise TrackingError(
            f"Cannot use MLflow at {without_password(uri)}. {cure} ({first_line(error)})"
        ) from error


def open_client(uri: str) -> MlflowClient:
    """A server is asked a real question: its /health answers even when its API refuses."""
    shown = without_password(uri).rpartition("@")[2]
    unknown = InputError(
        f"{shown!r} is not an MLflow tracking URI. Use http://HOST:PORT or sqlite:///PATH, or install the "
        "MLflow plug-in that serves it."
    )
    if not re.match(r"[A-Za-z][\w+.-]+:|databricks$", uri) or re.match(_HALF_TYPED, uri):
        raise unknown
    if (file := sqlite_file(uri)) and "?" not in uri and file.suffix:  # not options, nor :memory:
        create_if_missing(file, MlflowClient)
    try:
        with explaining_failure(uri):
            client = MlflowClient(uri)
            if is_server(uri):
                with exported(_QUICKLY):
                    client.search_experiments(max_results=1)
    except Exception as error:  # a plug-in raises its own
        if hasattr(error.__cause__, "supported_uri_schemes"):
            raise unknown from None
        if isinstance(error, TrackingError) or not is_server(uri):
            raise
        raise TrackingError(f"Cannot use MLflow at {without_password(uri)} ({first_line(error)}).") from error
    if re.match(_DATABASE, uri):
        with explaining_failure(uri):
            follow_artifacts(client)
    return client


def notice_move(name: str) -> None:
    """Where a home of version 1 lay is learnt from its records."""
    with suppress(ShiftuneError):
        locations.recall(name, "driver")
        if (home() / "mlflow.db").is_file():
            open_client(local_uri())


def find_experiment(client: MlflowClient, uri: str, name: str) -> Experiment | None:
    with explaining_failure(uri):
        experiment = client.get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment {name!r} is deleted, and its name is still taken. Restore it with "
            "`mlflow experiments restore`, or set another as tracking.experiment."
        )
    return experiment


def open_experiment(client: MlflowClient, uri: str, name: str) -> Experiment:
    experiment = find_experiment(client, uri, name)
    if experiment is None:
        # MLflow would put a database's artifacts in whichever folder the search was started from.
        artifacts = None if is_server(uri) else artifact_folder(uri).as_uri()
        # Without this tag, the UI opens the experiment as one of language-model traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        with explaining_failure(uri):
            experiment = client.get_experiment(client.create_experiment(name, artifacts, tags))
    with suppress(MlflowException):  # a server may let this user write runs, and not the experiment
        add_views(client, experiment)
    if is_http(uri) and urlsplit(experiment.artifact_location).scheme in ("", "file"):
        logger.warning(
            "MLflow keeps the artifacts of %s in %s on the driver's own disk, where other machines cannot "
            "pull them. Start the server with --artifacts-destination, and use a new experiment.",
            name,
            experiment.artifact_location,
        )
    return experiment


def experiment_identity(experiment: Experiment | None) -> str | None:
    """The same through any tunnel, and different in any other store."""
    return f"{experiment.experiment_id}/{experiment.creation_time}" if experiment else None


def experiment_link(uri: str, experiment: Experiment) -> str:
    return f"{without_password(uri).rstrip('/')}/#/experiments/{experiment.experiment_id}"
