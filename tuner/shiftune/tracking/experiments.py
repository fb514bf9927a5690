"""The MLflow experiment that a search goes to."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from shiftune.system.urls import is_http
from shiftune.tracking.mlflow_store import explaining_failure, is_server
from shiftune.tracking.relocation import artifact_folder
from shiftune.tracking.views import add_views
from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)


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
