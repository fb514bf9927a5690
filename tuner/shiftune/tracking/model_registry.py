"""Putting a model into MLflow's registry, with the code and the packages that serve it."""

import hashlib
import logging
import os
import re
import sys
import tempfile
import uuid
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from packaging.utils import canonicalize_name

import shiftune_models
from shiftune.system.urls import without_password
from shiftune.system.user_modules import imported_beside, imported_names
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.mlflow_store import explaining_failure, failing_as
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.config import Config, top_module
from shiftune_models.errors import InputError
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import kind_of
from shiftune_models.serving import Served

logger = logging.getLogger(__name__)

_REQUIRED = (
    *("charset-normalizer", "clevercsv", "imagecodecs", "lazy-loader", "mlflow", "numpy", "pandas", "pillow"),
    *("pillow-heif", "pyarrow", "pyyaml", "safetensors", "scikit-learn", "scipy", "tifffile", "timm"),
    *("torch", "torchvision", "tqdm"),
)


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
    predictor: Predictor,
    folder: Path,
    name: str | None,
    alias: str,
    tags: dict[str, str],
) -> int:
    """Store the model in `folder` on its trial's run, give the alias to its new version, and return that.

    Without a `name` it takes the search's, unless another search has.
    """
    assert predictor.config.origin is not None
    run = search.run_of(predictor.config.origin.trial)
    uri = os.environ.get("MLFLOW_REGISTRY_URI") or search.uri
    with search.changing(), explaining_failure(uri), tempfile.TemporaryDirectory() as scratch:
        search.check_kept()
        client = MlflowClient(search.uri, uri)
        _check_holder(client, search, name or search.name, alias, is_default=name is None)
        name = name or search.name
        if uri != search.uri:  # This tells `delete` where to ask.
            key = layout.REGISTRY + hashlib.sha256(without_password(uri).encode()).hexdigest()[:8]
            client.set_tag(search.parent.info.run_id, key, without_password(uri), synchronous=True)
        _save(predictor, folder, Path(scratch, "model"))
        place = f"{layout.PROMOTED}/{uuid.uuid4().hex[:12]}"
        with failing_as("MLflow did not store the model: "):
            Artifacts(search.client, run).write_folder(Path(scratch, "model"), place)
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
            search.check_kept()  # `delete` may have looked at the registry just before.
        except InputError:
            client.delete_model_version(name, version)
            raise
        client.set_registered_model_alias(name, alias, version)
    return int(version)


def _check_holder(
    client: MlflowClient, search: StoredSearch, name: str, alias: str, is_default: bool
) -> None:
    """Refuse or warn if the version that has the alias, or else the newest, is another search's."""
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


def _save(predictor: Predictor, folder: Path, output: Path) -> None:
    """Write the model in MLflow's format."""
    config = predictor.config
    if config.function and not config.model.factory:
        logger.warning(
            "The weights and the config are registered, but MLflow cannot serve them: only your code can "
            "build this model. To serve it, name a function that does, with --allow-factory MODULE:NAME."
        )
        described = {}
    else:
        described = _signature_and_example(predictor)
    code, packages = _needs(config)
    with warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            str(output),
            loader_module="shiftune_models.serving",
            data_path=str(folder),
            code_paths=list(map(str, code)),
            pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in packages],
            **described,
        )


def _signature_and_example(predictor: Predictor) -> dict[str, Any]:
    example = kind_of(predictor.config.model).memory.example_request(predictor.config)
    answer = Served(predictor).predict(example)
    types: dict[str, Any] = {"f": "double", "i": "long", "b": "boolean"}
    columns = Schema([ColSpec(types.get(x.dtype.kind, "string"), str(name)) for name, x in answer.items()])
    params = ParamSchema([ParamSpec("probabilities", "boolean", False)])
    # With inputs in the signature, MLflow would drop columns and refuse types that the model reads.
    return {"signature": ModelSignature(outputs=columns, params=params), "input_example": example}


def _needs(config: Config) -> tuple[list[Path], list[str]]:
    """Return the code to store with a model, since shiftune is on no index, and the packages to install."""
    code = [Path(shiftune_models.__file__).parent]
    packages = {*_REQUIRED}
    if config.model.network.library == "transformers":
        packages.add("transformers")
    if config.model.factory:
        module = sys.modules[top_module(config.model.factory)]
        place = Path(next(iter(getattr(module, "__path__", ())), str(module.__file__)))
        owners = metadata.packages_distributions()
        if "site-packages" in place.parts and module.__name__ in owners:
            imported = {module.__name__}
        else:
            own = [place] if "site-packages" in place.parts else imported_beside(place)
            code += own
            imported = {name.partition(".")[0] for each in own for name in imported_names(each)}
            imported -= {each.stem for each in own} | {"shiftune", "shiftune_models"}
        packages.update(canonicalize_name(owner) for name in imported for owner in owners.get(name, ()))
    return code, sorted(packages)
