"""Finding and opening the MLflow store, and explaining why it cannot be used."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from shiftune.state import locations
from shiftune.state.new_database import create_if_missing
from shiftune.system.environment import exported
from shiftune.system.home import home
from shiftune.system.urls import first_line, local_path, sqlite_file, sqlite_uri, without_password
from shiftune.tracking import database
from shiftune.tracking.relocation import follow_artifacts
from shiftune_models.errors import InputError, ShiftuneError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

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
    except ShiftuneError:
        raise
    except Exception as error:
        from mlflow.exceptions import MlflowException  # These are slow to import.
        from requests import RequestException
        from sqlalchemy.exc import SQLAlchemyError

        if not isinstance(error, MlflowException | SQLAlchemyError | RequestException | sqlite3.Error):
            raise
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


class _Unopened:
    """It stands for MLflow's client, and imports and opens that when it is first asked for anything."""

    def __init__(self, uri: str) -> None:
        self.tracking_uri = uri

    @cached_property
    def _client(self) -> MlflowClient:
        from mlflow import MlflowClient

        with explaining_failure(self.tracking_uri, is_opening=True):
            return MlflowClient(self.tracking_uri)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def open_to_read(uri: str) -> MlflowClient:
    """Return a client that costs nothing for as long as `runs` and `artifacts` can read the store's files."""
    if not database.file_of(uri):
        return open_client(uri)
    client = cast("MlflowClient", _Unopened(uri))
    with explaining_failure(uri):
        follow_artifacts(client)
    return client


def open_client(uri: str) -> MlflowClient:
    from mlflow import MlflowClient  # slow to import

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
            open_to_read(local_uri())
