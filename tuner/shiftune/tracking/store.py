"""Finding and opening the MLflow store."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from shiftune.home import home, search_folder
from shiftune_models.errors import InputError, ShiftuneError

_SQLITE = "sqlite:///"
_REMEMBERED = "tracking_uri"


def local_uri() -> str:
    return _SQLITE + (home() / "mlflow.db").as_posix().replace("%", quote("%")).replace("?", quote("?"))


def default_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or local_uri()


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(_SQLITE))).absolute() if uri.startswith(_SQLITE) else None


def without_password(uri: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", uri)


def remember_uri(name: str, uri: str) -> None:
    """So that `trials NAME` finds a search whose spec named the store."""
    path = search_folder(name) / _REMEMBERED
    path.touch(mode=0o600)
    path.write_text(uri, encoding="utf-8")


def uri_of_search(name: str) -> str:
    path = search_folder(name) / _REMEMBERED
    return path.read_text(encoding="utf-8") if path.exists() else default_uri()


@contextmanager
def explaining_failure(uri: str) -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError) as error:
        cause = without_password(str(error).splitlines()[0])[:300]
        raise ShiftuneError(
            f"Cannot use MLflow at {without_password(uri)}. Check that it is up, and the address. ({cause})"
        ) from error


def open_client(uri: str) -> MlflowClient:
    if "://" not in uri and not uri.startswith("databricks"):
        raise InputError(f"{uri!r} is not an MLflow tracking URI. Use http://HOST:PORT or sqlite:///PATH.")
    with explaining_failure(uri):
        return MlflowClient(uri)


def open_experiment(client: MlflowClient, uri: str, name: str) -> str:
    """The experiment's id. As a real API call, this also shows that the store answers."""
    with explaining_failure(uri):
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # MLflow would put a SQLite store's artifacts in whichever folder the search was started from.
            file = sqlite_file(uri)
            artifacts = (file.parent / "artifacts").as_uri() if file else None
            # Without this tag, the UI opens the experiment as one of language-model traces.
            return client.create_experiment(
                name, artifacts, {"mlflow.experimentKind": "custom_model_development"}
            )
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment {name!r} is deleted, and its name is still taken. Restore it with "
            "`mlflow experiments restore`, or set another as tracking.experiment."
        )
    return experiment.experiment_id
