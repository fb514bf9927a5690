"""The environment that keeps Ray and MLflow on this machine. What the user has set wins."""

import getpass
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shiftune_models.io.files import write_text

TOKEN_CURE = (
    "Put the cluster's token in ~/.ray/auth_token or RAY_AUTH_TOKEN. For a cluster without one, set "
    "RAY_AUTH_MODE=disabled."
)

IN_JOB = "SHIFTUNE_IN_JOB"  # It is set for the driver and the workers of a submitted search.

_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # A head may still report that statistics are off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this binds Ray to loopback on Linux.
    "RAY_AUTH_MODE": "token",
}
# Under `uv run`, Ray would build a new environment for workers.
_RAY_IMPORT = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# Tune's workers have a runtime environment, so those that Ray starts ahead would never be used.
_NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_OWN_TOKEN = secrets.token_hex(32)  # Ray reads its token once a process.
_LONGEST_RAY_FOLDER = 38  # A socket's path has at most 103 bytes, and Ray adds some 65.

_MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # By default, each call to a server that is down takes four minutes to fail.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "120",  # A server may need that long to pass a model on to its store.
}


def _unless_set(defaults: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment.get(name, value) for name, value in defaults.items()}


def mlflow_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return _unless_set(_MLFLOW, environment)


def import_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that Ray reads as it is imported."""
    return _unless_set(_RAY_IMPORT, environment)


def address_to_join() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


def user_name() -> str | None:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return None


def user_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())


def cluster_token(environment: Mapping[str, str]) -> str | None:
    """Return the token from where Ray's own commands take it."""
    file = Path(environment.get("RAY_AUTH_TOKEN_PATH") or user_home(environment) / ".ray" / "auth_token")
    return environment.get("RAY_AUTH_TOKEN") or (file.read_text().strip() if file.is_file() else None)


def ray_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for the driver of a local Ray, and for every process that it starts."""
    variables = _unless_set(_RAY, environment)
    if "RAY_AUTH_TOKEN" in environment or "RAY_AUTH_TOKEN_PATH" in environment:
        return variables
    token = user_home(environment) / ".ray" / "auth_token"
    own = {"RAY_AUTH_TOKEN_PATH": str(token)} if token.is_file() else {"RAY_AUTH_TOKEN": _OWN_TOKEN}
    return variables | own


def node_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for the processes of a local Ray, in which a user's code may import MLflow."""
    own = _unless_set(_NO_SPARE_WORKERS, environment)
    return ray_environment(environment) | mlflow_environment(environment) | own


def head_environment(private_home: Path) -> dict[str, str]:
    """Give a head a home with a launcher's config, without which it asks the cloud metadata addresses."""
    write_text(private_home / "ray_bootstrap_config.yaml", "{}\n")
    return {"HOME": str(private_home)}


@contextmanager
def ray_folder(environment: Mapping[str, str]) -> Iterator[Path]:
    """Yield a folder for a local Ray's files. A long one is reached through a short link."""
    parent = Path(environment.get("RAY_TMPDIR") or environment.get("TMPDIR") or tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="shiftune-", dir=parent.absolute(), ignore_cleanup_errors=True
    ) as folder:
        if len(os.fsencode(folder)) <= _LONGEST_RAY_FOLDER or os.name != "posix":
            yield Path(folder)
            return
        with tempfile.TemporaryDirectory(prefix="shiftune-", dir="/tmp") as short:
            Path(short, "t").symlink_to(folder)
            yield Path(short, "t")


def worker_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Give trials the real home back, with its caches and credentials."""
    return {"HOME": str(user_home(environment))}


@contextmanager
def exported(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
