"""A process group for Ray Train that listens on loopback alone. Torch's own would take every interface."""

import os
import socket
from datetime import timedelta
from typing import Any

import ray.train
import torch.distributed as dist
from ray.train.torch import TorchConfig, get_device

LOOPBACK = "127.0.0.1"
_servers: list[dist.TCPStore] = []  # The first worker's, which lasts as long as that worker.


def _serve() -> int:
    """Start the store at which the workers meet, and return its port."""
    listener = socket.create_server((LOOPBACK, 0))
    port: int = listener.getsockname()[1]
    _servers.append(dist.TCPStore(LOOPBACK, port, is_master=True, master_listen_fd=listener.detach()))
    return port


def _join(port: int, config: TorchConfig) -> None:
    """Join the group, with the variables that Lightning and Accelerate expect of a launcher."""
    context, timeout = ray.train.get_context(), timedelta(seconds=config.timeout_s)
    rank, size = context.get_world_rank(), context.get_world_size()
    variables = {
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": port,
        "RANK": rank,
        "LOCAL_RANK": context.get_local_rank(),
        "NODE_RANK": 0,
        "WORLD_SIZE": size,
        "LOCAL_WORLD_SIZE": size,
        "ACCELERATE_TORCH_DEVICE": get_device(),
    }
    os.environ.update({name: str(value) for name, value in variables.items()})
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    store = dist.TCPStore(LOOPBACK, port, timeout=timeout)
    dist.init_process_group(config.backend, store=store, rank=rank, world_size=size, timeout=timeout)


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_join, worker_group.execute_single(0, _serve), backend_config)


class OnOneMachine(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend
