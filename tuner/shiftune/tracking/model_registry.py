"""MLflow's model registry."""

import re
import tempfile
import uuid
import warnings
from collections.abc import Sequence
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from shiftune.system.urls import first_line
from shiftune.tracking import layout
from shiftune.tracking.mlflow_store import TrackingError, explaining_failure
from shiftune.tracking.reader import StoredSearch
from shiftune_models.errors import InputError


def check_names(name: str, alias: str) -> None:
    if not re.fullmatch(r"\w[\w .-]{0,199}", name):
        raise InputError(
            f"{name!r} cannot name a model. Use up to 200 letters, digits, spaces, '_', '-' and '.'."
        )
    if not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,200}", alias, re.ASCII | re.IGNORECASE):
        raise InputError(
            f"{alias!r} cannot be an alias. Use ASCII letters, digits, '_' and '-', such as champion. MLflow "
            "keeps `latest` and names like `v1` for itself."
        )


def register_model(
    search: StoredSearch,
    trial: int,
    model: Path,
    code: Sequence[Path],
    requirements: Sequence[str],
    name: str,
    alias: str,
) -> int:
    """Store the model on the trial's run, and give the alias to its new version."""
    run, place = search.run_of(trial), f"{layout.PROMOTED}/{uuid.uuid4().hex[:12]}"
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            scratch,
            loader_module="shiftune_models.serving",
            data_path=str(model),
            code_paths=list(map(str, code)),
            pip_requirements=list(requirements),
        )
        try:
            search.client.log_artifacts(run, scratch, place)
        except Exception as error:  # each kind of artifact store raises its own
            raise TrackingError(f"MLflow did not store the model: {first_line(error)}") from error
    with explaining_failure(search.uri):
        client = MlflowClient(search.uri, search.uri)
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{client.get_run(run).info.artifact_uri}/{place}"
        version = client.create_model_version(name, source, run).version
        client.set_registered_model_alias(name, alias, version)
    return int(version)
