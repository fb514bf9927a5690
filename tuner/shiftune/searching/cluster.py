"""Reaching Ray, and finding how many trials fit on it."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants

from shiftune import quiet
from shiftune.spec import ResourcesSpec
from shiftune_models.errors import InputError, ShiftuneError

_OBJECT_STORE_BYTES = 512 * 2**20  # data is memory-mapped from disk; only reports pass through the store


@dataclass(frozen=True)
class Slots:
    cpus: float
    gpus: float
    count: int


def allocator(environment: Mapping[str, str]) -> dict[str, str]:
    """Otherwise glibc gives each step's tensors back to the system, and faults them in again."""
    names = ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")
    return {name: environment.get(name, str(2**29)) for name in names}


def local_arguments(environment: Mapping[str, str]) -> dict[str, Any]:
    return {
        "address": "local",  # without it, Ray joins whatever cluster it finds on the machine
        "include_dashboard": False,
        "object_store_memory": _OBJECT_STORE_BYTES,
        "log_to_driver": False,
        "logging_level": logging.ERROR,
        "runtime_env": {"env_vars": quiet.worker_environment(environment) | allocator(environment)},
    }


@contextmanager
def local_ray(**arguments: Any) -> Iterator[None]:
    """A private Ray that listens on loopback and calls nobody."""
    environment = quiet.ray_environment(os.environ)
    arguments = local_arguments(os.environ) | arguments
    networked = ray_constants.ENABLE_RAY_CLUSTER
    with tempfile.TemporaryDirectory(prefix="shiftune-") as private_home, quiet.exported(environment):
        try:
            # Ray read this variable when it was imported.
            ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool(
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", False
            )
            with quiet.exported(quiet.head_environment(Path(private_home))):
                ray.init(**arguments)
            yield
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = networked


@contextmanager
def connected() -> Iterator[None]:
    """The Ray that this process already uses, or the one at RAY_ADDRESS, or else a local one."""
    address = os.environ.get("RAY_ADDRESS")
    if ray.is_initialized():
        yield
    elif address and address != "local":
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise ShiftuneError(
                f"No Ray cluster answers at RAY_ADDRESS={address}. Unset it to run here."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()
    else:
        with local_ray():
            yield


def live_nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def find_slots(
    resources: ResourcesSpec, concurrency: int | None, nodes: Sequence[Mapping[str, float]]
) -> Slots:
    """Node by node: Ray would wait for ever for two GPUs on nodes that have one each."""
    most_gpus, most_cpus = (max(node.get(kind, 0) for node in nodes) for kind in ("GPU", "CPU"))
    cpus = resources.cpus_per_trial
    gpus = min(most_gpus, 1) if resources.gpus_per_trial is None else resources.gpus_per_trial
    for key, wanted, most in (("gpus", gpus, most_gpus), ("cpus", cpus, most_cpus)):
        if wanted > most:
            raise InputError(
                f"resources.{key}_per_trial is {wanted:g}, but no node has more than {most:g} "
                f"{key[:3].upper()}s. Lower it to {most:g}, or leave it out."
            )

    def fitting(node: Mapping[str, float]) -> int:
        by_cpu, available = int(node.get("CPU", 0) / cpus + 1e-9), int(node.get("GPU", 0))
        if not gpus:
            return by_cpu
        # A share of a GPU cannot straddle two of them.
        return min(by_cpu, available // int(gpus) if gpus >= 1 else available * int(1 / gpus + 1e-9))

    count = sum(map(fitting, nodes))
    if not count:
        raise InputError(f"No node has both {cpus:g} CPUs and {gpus:g} GPUs. Lower resources.cpus_per_trial.")
    # Asking for more configs than can run would leave TPE nothing to learn from.
    return Slots(cpus, gpus, min(count, concurrency or count))
