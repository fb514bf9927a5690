"""Reaching Ray, and seeing what nodes it has."""

import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants

from shiftune.ray_backend.capacity import Growth, Slots, find_slots
from shiftune.ray_backend.process_group import own_process_group
from shiftune.specs.spec import Spec
from shiftune.system.environment import (
    TOKEN_CURE,
    exported,
    head_environment,
    ray_environment,
    socket_environment,
    user_home,
    worker_environment,
)
from shiftune.system.urls import first_line
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.io.documents import parse_yaml

_CONNECT_SECONDS = 10
_OBJECT_STORE_BYTES = 512 * 2**20  # data is memory-mapped from disk; only reports pass through the store


def local_arguments(environment: Mapping[str, str]) -> dict[str, Any]:
    return {
        "address": "local",  # without it, Ray joins whatever cluster it finds on the machine
        "include_dashboard": False,
        "object_store_memory": _OBJECT_STORE_BYTES,
        "log_to_driver": False,
        "logging_level": logging.ERROR,
        "runtime_env": {"env_vars": worker_environment(environment)},
    }


def _start(arguments: Mapping[str, Any]) -> None:
    try:
        ray.init(**arguments)
    except Exception as error:  # a start that times out raises the base class
        raise ShiftuneError(f"Ray did not start on this machine: {first_line(error)}") from error


@contextmanager
def local_ray(**arguments: Any) -> Iterator[None]:
    """A private Ray that listens on loopback and calls nobody."""
    environment = ray_environment(os.environ)
    arguments = local_arguments(os.environ) | arguments
    networked = ray_constants.ENABLE_RAY_CLUSTER
    with (
        tempfile.TemporaryDirectory(prefix="shiftune-") as private_home,
        socket_environment(os.environ) as sockets,
        exported(environment | sockets),
        own_process_group(),
    ):
        try:
            # Ray read this variable when it was imported.
            is_asked = ray_constants.env_bool("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", False)
            ray_constants.ENABLE_RAY_CLUSTER = is_asked
            with exported(head_environment(Path(private_home))):
                _start(arguments)
            yield
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = networked


def address_to_join() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


@contextmanager
def connected() -> Iterator[None]:
    """The Ray that this process already uses, or the one at RAY_ADDRESS, or else a local one."""
    if ray.is_initialized():
        yield
    elif address := address_to_join():
        try:
            _join(address)
            yield
        finally:
            ray.shutdown()
    else:
        with local_ray():
            yield


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={address} is not a head's HOST:PORT. Unset it, or use `shiftune submit`."
        )
    try:
        if address != "auto":  # Ray would keep trying for minutes
            place = urlsplit(f"//{address}")
            socket.create_connection((place.hostname, place.port or 0), _CONNECT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise ShiftuneError(f"The Ray cluster at {address} refuses this machine. {TOKEN_CURE}") from error
    except (OSError, ValueError) as error:
        raise ShiftuneError(
            f"No Ray cluster answers at RAY_ADDRESS={address}. Unset it to run here."
        ) from error
    except RuntimeError as error:
        raise ShiftuneError(
            f"Cannot join the Ray cluster at {address}. {' '.join(str(error).split())}"
        ) from error


def live_nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def growth(environment: Mapping[str, str]) -> Growth:
    """A driver on a head finds the cluster's file where `ray up` has put it."""
    config = user_home(environment) / "ray_bootstrap_config.yaml"
    if "RAY_CLUSTER_NAME" in environment and "KUBERNETES_SERVICE_HOST" in environment:  # set by KubeRay
        return Growth(is_unknown=True)
    return Growth.of(parse_yaml(config.read_bytes()) or {}) if config.is_file() else Growth()


def slots_for(spec: Spec) -> Slots:
    can_add = growth(os.environ) if address_to_join() else Growth()
    return find_slots(spec.resources, spec.search.concurrency, live_nodes(), can_add)


def send_by_value(packages: Iterable[str]) -> None:
    """The user's classes then reach workers that do not have the user's folders."""
    for package in packages:
        ray.cloudpickle.register_pickle_by_value(sys.modules[Path(package).name.removesuffix(".py")])
