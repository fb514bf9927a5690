"""A real Ray cluster on one Linux machine, whose nodes have disks of their own. Mounting those needs root."""

import ctypes
import secrets
import subprocess
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.cluster_utils import Cluster

from servers import PATH, REPOSITORY, free_port
from shiftune.system.environment import exported, head_environment, ray_environment

IDLE_WORKER, TRAINING_WORKER = "ray::ShiftuneTrial", "ray::ResourceTrainable.train"  # process titles
_NEW_MOUNTS = 0x20000  # CLONE_NEWNS
TOKEN = secrets.token_hex(32)  # Ray reads its token once a process


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


class Nodes:
    """`home` is a different disk on each node, and this process sees the head's. No node sees `laptop`, or
    shiftune's source.
    """

    def __init__(self, folder: Path, environment: Mapping[str, str], head_cpus: int = 0) -> None:
        self._head_cpus, self.folder = head_cpus, folder
        self.home, self.laptop, self._ended = folder / "disk", folder / "laptop", threading.Event()
        (self.home / "tmp").mkdir(parents=True)
        self.laptop.mkdir(exist_ok=True)
        self._environment = {
            **environment,
            **ray_environment({"RAY_AUTH_TOKEN": TOKEN}),
            **head_environment(self.home),
            "RAY_AUTH_TOKEN": TOKEN,
            "RAY_TMPDIR": str(folder),
            "RAY_worker_niceness": "0",
            "RAY_health_check_period_ms": "1000",
            "SHIFTUNE_HOME": "",
            "TMPDIR": str(self.home / "tmp"),
            "XDG_CACHE_HOME": str(self.home / "cache"),
            "PATH": PATH,
        }
        self.workers: list[Any] = []
        self._namespaces: set[Path] = set()

    def __enter__(self) -> "Nodes":
        head = {
            "num_cpus": self._head_cpus,
            "num_gpus": 0,
            "include_dashboard": True,
            "dashboard_port": free_port(),
        }
        self._cluster = self._start(lambda: Cluster(True, head_node_args=head, shutdown_at_exit=False), [])
        self.address = f"http://127.0.0.1:{head['dashboard_port']}"
        self.gcs_address = self._cluster.address
        return self

    def __exit__(self, *details: object) -> None:
        left = self.processes("")
        ray.shutdown()
        self._cluster.shutdown()
        self._ended.set()
        _kill(left)

    def add_worker(self, cpus: int = 1, gpus: int = 1) -> None:
        # Each node unpacks a job's package for itself, and deletes whatever it finds there.
        disks = [Path(self._cluster.head_node.get_runtime_env_dir_path())]
        # The oldest Ray attaches a driver to any node of its address, and all of ours have the same.
        disks += [] if ray.__version__.startswith("2.49.") else [self.home]
        start, earlier = partial(self._cluster.add_node, num_cpus=cpus, num_gpus=gpus), set(self._namespaces)
        try:
            node = self._start(start, disks)
        except Exception:  # Ray gives a node 30 seconds, which a busy machine can miss
            _kill(self.processes("", self._namespaces - earlier))
            node = self._start(start, disks)
        self.workers.append(node)

    def kill_worker(self, node: Any) -> None:
        """As a pre-emption does: with everything on it, and without a word."""
        (raylet,) = node.all_processes["raylet"]
        _kill([root := psutil.Process(raylet.process.pid), *root.children(recursive=True)])
        self._cluster.remove_node(node, allow_graceful=False)
        self.workers.remove(node)

    def processes(self, word: str, namespaces: set[Path] | None = None) -> list[psutil.Process]:
        """Those on our nodes, or on some of them, that have this word in their command."""
        found, namespaces = [], self._namespaces if namespaces is None else namespaces
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_ours = Path(f"/proc/{process.pid}/ns/mnt").readlink() in namespaces
                if is_ours and word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def _start(self, start: Callable[[], Any], own_disks: list[Path]) -> Any:
        """In a thread with mounts of its own. It has to live on, since its children die with it."""
        started: Future[Any] = Future()

        def run() -> None:
            try:
                if ctypes.CDLL(None).unshare(_NEW_MOUNTS):
                    raise PermissionError("Nodes with disks of their own need root.")
                subprocess.run(["mount", "--make-rprivate", "/"], check=True)
                self._namespaces.add(Path("/proc/thread-self/ns/mnt").readlink())
                for folder in (self.laptop, REPOSITORY / "models", REPOSITORY / "tuner", *own_disks):
                    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
                (self.home / "tmp").mkdir(exist_ok=True)
                with exported(self._environment):
                    node = start()
                started.set_result(node)
            except Exception as error:
                started.set_exception(error)
            self._ended.wait()

        threading.Thread(target=run, daemon=True).start()
        return started.result()
