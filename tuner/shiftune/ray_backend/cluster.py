"""Reaching Ray, and seeing what nodes it has."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from urllib.parse import urlsplit

import ray

from shiftune.ray_backend.capacity import Growth, Slots, find_slots
from shiftune.ray_backend.local_head import local_head
from shiftune.specs.spec import Spec
from shiftune.system.environment import (
    TOKEN_CURE,
    address_to_join,
    exported,
    ray_environment,
    user_home,
    worker_environment,
)
from shiftune.system.urls import first_line
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.io.documents import parse_yaml
from shiftune_models.nets.devices import why_no_gpu

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10


@contextmanager
def local_ray(**resources: int) -> Iterator[None]:
    with local_head(**resources) as head, exported(ray_environment(os.environ)), ExitStack() as stack:
        address, own = head.address(), {"env_vars": worker_environment(os.environ)}
        stack.callback(ray.shutdown)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, runtime_env=own)
        except Exception as error:  # A start that times out raises the base class.
            raise ShiftuneError(f"Ray did not start on this machine: {first_line(error)}") from error
        yield


@contextmanager
def connected() -> Iterator[None]:
    """Use the Ray that this process already has, or the one at RAY_ADDRESS, or else a local one."""
    with ExitStack() as stack:
        address = address_to_join()
        if address and not ray.is_initialized():
            stack.callback(ray.shutdown)
            _join(address)
        elif not ray.is_initialized():
            stack.enter_context(local_ray())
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
    except getattr(ray.exceptions, "AuthenticationError", ()) as error:  # tokens came with Ray 2.52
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
    """Read what the autoscaler can add, from the file that `ray up` has put on the head."""
    config = user_home(environment) / "ray_bootstrap_config.yaml"
    if "RAY_CLUSTER_NAME" in environment and "KUBERNETES_SERVICE_HOST" in environment:  # set by KubeRay
        return Growth(is_unknown=True)
    return Growth.of(parse_yaml(config.read_bytes()) or {}) if config.is_file() else Growth()


def slots_for(spec: Spec) -> Slots:
    can_add = growth(os.environ) if address_to_join() else Growth()
    slots = find_slots(spec.resources, spec.search.concurrency, live_nodes(), can_add)
    with_gpus = {node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")}
    # Other nodes' GPUs are known only once their workers speak.
    is_own = not address_to_join() and with_gpus == {ray.get_runtime_context().get_node_id()}
    with suppress(RuntimeError):  # It comes from a broken card, which its worker will name.
        problem = why_no_gpu() if slots.gpus and is_own else None
        if problem:
            warn_of_cpu("this machine", problem)
            return replace(slots, gpu_problem=problem).without_gpus(live_nodes())
    return slots


def warn_of_cpu(host: str, problem: str) -> None:
    logger.warning(
        "Ray counts a GPU on %s that torch cannot use, so trials run on the CPU. %s", host, problem
    )
