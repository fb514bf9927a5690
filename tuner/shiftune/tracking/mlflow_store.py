"""Finding and opening the MLflow store, and explaining why it cannot be used."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
from shiftune.system.urls import first_line, is_http, local_path, sqlite_file, sqlite_uri, without_password
from shiftune.tracking.relocation import artifact_folder, follow_artifacts
from shiftune.tracking.views import add_views
from shiftune_models.errors import InputError, ShiftuneError

logger = logging.getLogger(__name__)

_DATABASE = r"(sqlite|postgresql|mysql|mssql)(\+\w+)?:"
_HALF_TYPED = rf"(https?:|file:|{_DATABASE})(?!//)"
_QUICKLY = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
_LOG_IN = "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."


class TrackingError(ShiftuneError):
    """MLflow did not do what it was asked. It may later."""


def local_uri() -> str:
    return sqlite_uri(home() / "mlflow.db")


def default_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri()


def uri_of_search(name: str) -> str:
    return locations.recall(name, "tracking").get("uri") or default_uri()


def is_server(uri: str) -> bool:
    """Return whether it names MLflow's own server or a plug-in's, rather than a database or a folder."""
    return bool(uri) and not re.match(_DATABASE, uri) and not local_path(uri)


def is_local(uri: str, run: Run) -> bool:
    """Return whether its artifacts stay on this machine. A server on loopback may be the end of a tunnel."""
    return not is_server(uri) and local_path(run.info.artifact_uri) is not None


@contextmanager
def explaining_failure(uri: str, is_opening: bool = False) -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError, requests.RequestException) as error:
        shown = without_password(uri)
        status = error.get_http_status_code() if isinstance(error, MlflowException) else None
        cure = "Check that it is up, and the address."
        if status == 401:
            cure = f"Set {_LOG_IN}"
        elif status == 403:
            cure = f"Add {urlsplit(shown).netloc} to the server's --allowed-hosts, or set {_LOG_IN}"
        elif status == 500 and is_opening and not error.__cause__:  # Its check of the schema has failed.
            cure = "Another release of MLflow wrote it. Back it up, and run `mlflow db upgrade` on that URI."
        raise TrackingError(f"Cannot use MLflow at {shown}. {cure} ({first_line(error)})") from error


@contextmanager
def failing_as(prefix: str) -> Iterator[None]:
    """Turn any error into a TrackingError, since each kind of artifact store raises its own."""
    try:
        yield
    except Exception as error:
        raise TrackingError(prefix + first_line(error)) from error


def open_client(uri: str) -> MlflowClient:
    unknown = InputError(
        f"{without_password(uri).rpartition('@')[2]!r} is not an MLflow tracking URI. Use http://HOST:PORT "
        "or sqlite:///PATH, or install the MLflow plug-in that serves it."
    )
    if not re.match(r"[A-Za-z][\w+.-]+:|databricks$", uri) or re.match(_HALF_TYPED, uri):
        raise unknown
    is_database = bool(re.match(_DATABASE, uri))
    file = sqlite_file(uri)
    if file and file.suffix and "?" not in uri:  # It has no options, and is not :memory:.
        create_if_missing(file, MlflowClient)
    try:
        with explaining_failure(uri, is_opening=is_database):
            client = MlflowClient(uri)
            if is_server(uri):
                with exported(_QUICKLY):
                    client.search_experiments(max_results=1)  # Its /health answers even when its API refuses.
            elif is_database:
                follow_artifacts(client)
    except Exception as error:  # A plug-in raises its own.
        if hasattr(error.__cause__, "supported_uri_schemes"):
            raise unknown from None
        if isinstance(error, TrackingError) or not is_server(uri):
            raise
        raise TrackingError(f"Cannot use MLflow at {without_password(uri)} ({first_line(error)}).") from error
    return client


def notice_move(name: str) -> None:
    """Learn where the home lay before, from a search's record and from the home's database."""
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


def open_experiment(client: MlflowClient, uri: str, name: str, settings: Sequence[str] = ()) -> Experiment:
    """Return the experiment, which is created if need be. Its views show the `settings` too."""
    experiment = find_experiment(client, uri, name)
    if experiment is None:
        # MLflow would put a database's artifacts in whichever folder the search was started from.
        artifacts = None if is_server(uri) else artifact_folder(uri).as_uri()
        # Without this tag, the UI opens the experiment as one of language-model traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        with explaining_failure(uri):
            experiment = client.get_experiment(client.create_experiment(name, artifacts, tags))
    with suppress(MlflowException):  # A server may let this user write runs, and not the experiment.
        add_views(client, experiment, settings)
    if is_http(uri) and urlsplit(experiment.artifact_location).scheme in ("", "file"):
        logger.warning(
            f"MLflow keeps the artifacts of {name} in {experiment.artifact_location} on the driver's own "
            "disk, where other machines cannot pull them. Start the server with --artifacts-destination, and "
            "use a new experiment."
        )
    return experiment


def experiment_identity(experiment: Experiment | None) -> str | None:
    """Return a name that is the same through any tunnel, and different in any other store."""
    return f"{experiment.experiment_id}/{experiment.creation_time}" if experiment else None
