"""MLflow's model registry."""

import hashlib
import logging
import os
import re
import tempfile
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from shiftune.system.urls import first_line, without_password
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.mlflow_store import TrackingError, explaining_failure
from shiftune.tracking.reader import StoredSearch
from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Package:
    """A model's folder, and what MLflow stores with it."""

    model: Path
    code: Sequence[Path]
    requirements: Sequence[str]
    example: Any  # a request
    answer: pd.DataFrame  # to that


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
    search: StoredSearch, trial: int, package: Package, name: str | None, alias: str, tags: dict[str, str]
) -> int:
    """Store the model on the trial's run, and give the alias to its new version.

    Without a `name` it takes the search's, unless another search has.
    """
    with search.changing():
        search.check_kept()
        return _register(search, trial, package, name, alias, tags)


def _register(
    search: StoredSearch, trial: int, package: Package, name: str | None, alias: str, tags: dict[str, str]
) -> int:
    uri = os.environ.get("MLFLOW_REGISTRY_URI") or search.uri
    is_default, name = name is None, name or search.name
    with explaining_failure(uri):
        client = MlflowClient(search.uri, uri)
        _check_holder(client, search, name, alias, is_default)
        if uri != search.uri:  # so that `delete` knows where to ask
            key = layout.REGISTRY + hashlib.sha256((shown := without_password(uri)).encode()).hexdigest()[:8]
            client.set_tag(search.parent.info.run_id, key, shown, synchronous=True)
    run, place = search.run_of(trial), f"{layout.PROMOTED}/{uuid.uuid4().hex[:12]}"
    with tempfile.TemporaryDirectory() as scratch:
        _save(package, Path(scratch, "model"))
        try:
            Artifacts(search.client, run).write_folder(Path(scratch, "model"), place)
        except Exception as error:  # each kind of artifact store raises its own
            raise TrackingError(f"MLflow did not store the model: {first_line(error)}") from error
    with explaining_failure(uri):
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        # A registry that lies apart would not hear that a home has moved.
        root = f"runs:/{run.info.run_id}" if search.is_local and uri != search.uri else run.info.artifact_uri
        version = client.create_model_version(name, f"{root}/{place}", run.info.run_id, tags).version
        search.refresh()
        try:
            search.check_kept()  # `delete` may have looked at the registry just before
        except InputError:
            client.delete_model_version(name, version)
            raise
        client.set_registered_model_alias(name, alias, version)
    return int(version)


def _check_holder(
    client: MlflowClient, search: StoredSearch, name: str, alias: str, is_default: bool
) -> None:
    """Whose is the version that has the alias, or else the newest?"""
    try:
        model = client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return
    newest = max((int(each.version) for each in model.latest_versions or ()), default=None)
    version = model.aliases.get(alias, newest if is_default else None)
    own = {record.run_id for record in search.trials()}
    if version is None or client.get_model_version(name, str(version)).run_id in own:
        return
    held = f"Version {version} of the registered model {name} did not come from {search.full_name}"
    if is_default:
        raise InputError(
            f"{held}. Give yours a name of its own with --as NAME, or add to that one with --as {name}."
        )
    logger.warning("%s. The alias %s moves away from it.", held, alias)


def _save(package: Package, folder: Path) -> None:
    """The signature has no inputs: MLflow would drop columns and refuse types that the model reads."""
    kinds: dict[str, Any] = {"f": "double", "i": "long", "b": "boolean"}
    outputs = [ColSpec(kinds.get(x.dtype.kind, "string"), str(name)) for name, x in package.answer.items()]
    with_classes = ParamSpec("probabilities", "boolean", False)
    with warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module="shiftune_models.serving",
            data_path=str(package.model),
            code_paths=list(map(str, package.code)),
            pip_requirements=list(package.requirements),
            signature=ModelSignature(outputs=Schema([*outputs]), params=ParamSchema([with_classes])),
            input_example=package.example,
        )
