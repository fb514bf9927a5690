"""A private Ray head, as a child process. It listens on loopback and calls nobody."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import joblib

from shiftune.specs.spec import Spec
from shiftune.system.environment import address_to_join, head_environment, node_environment, ray_folder
from shiftune_models.configuration.config import each_place
from shiftune_models.errors import ShiftuneError
from shiftune_models.io.sheets import is_sheet

# The `ray` command, as installed without gRPC. No option turns off the Ray Client server that comes with it.
_RAY = (
    "import sys; sys.modules['grpc'] = None;"
    "from importlib.metadata import distribution; distribution('ray').entry_points['ray'].load()()"
)
_KILL_GROUP_AFTER_INPUT = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
_OBJECT_STORE_BYTES = 512 * 2**20  # data is memory-mapped from disk; only reports pass through the store
_ANY_PORT = ("port", "min-worker-port", "max-worker-port", "dashboard-agent-listen-port")
_LOG = "start.log"


def head_command(folder: Path, resources: Mapping[str, int]) -> list[str]:
    options = {
        "include-dashboard": "false",
        "include-log-monitor": "false",  # it would pass workers' output to a driver that declines it
        "object-store-memory": _OBJECT_STORE_BYTES,
        "temp-dir": folder,  # so that no other program's `ray.init()` finds it
        "num-cpus": joblib.cpu_count(),  # Ray's own count ignores the affinity mask
        **dict.fromkeys(_ANY_PORT, 0),
        **{name.replace("_", "-"): count for name, count in resources.items()},
    }
    flags = (f"--{name}={value}" for name, value in options.items())
    return [sys.executable, "-P", "-c", _RAY, "start", "--head", "--block", "--no-monitor", *flags]


@dataclass(frozen=True)
class Head:
    process: subprocess.Popen[bytes]
    folder: Path

    def address(self) -> str:
        """Wait until it is up, and return its address."""
        written = self.folder / "ray_current_cluster"
        while not (written.is_file() and written.read_text()):
            if self.process.poll() is not None:
                *_, cause = "", *(self.folder / _LOG).read_text(errors="replace").strip().splitlines()
                raise ShiftuneError(f"Ray did not start on this machine: {cause}")
            time.sleep(0.02)
        address = written.read_text()
        # On Linux, Ray swaps 127.0.0.1 for the LAN's address. As a destination, this one is loopback too.
        return address.replace("127.0.0.1", "0.0.0.0") if sys.platform == "linux" else address


_in_advance: list[tuple[Head, ExitStack]] = []  # with what ends it


def has_ray() -> bool:
    """Return whether a cluster is named, or this process has joined one."""
    ray = sys.modules.get("ray")
    return bool(address_to_join() or (ray and ray.is_initialized()))


def expects_ray(spec: Spec) -> bool:
    """Guess, before the data is read, whether a search will need Ray. A wrong guess costs seconds."""
    sources = map(Path, each_place(spec.data.source or []))
    with suppress(OSError):  # A signed URL is too long for a path, and reading the data names any real fault.
        return not (spec.may_be_light and all(map(is_sheet, sources)))
    return True


def head_for(spec: Spec) -> AbstractContextManager[None]:
    return head_in_advance() if expects_ray(spec) else nullcontext()


def end_head_in_advance() -> None:
    if _in_advance:
        _, stack = _in_advance.pop()
        stack.close()


@contextmanager
def head_in_advance() -> Iterator[None]:
    """Where a search will need its own head, that starts now, and the next `local_head()` takes it over."""
    if _in_advance or has_ray():
        yield
        return
    with ExitStack() as stack:
        stack.callback(_in_advance.clear)
        _in_advance.append((stack.enter_context(_new_head({})), stack))
        yield


@contextmanager
def local_head(**resources: int) -> Iterator[Head]:
    if resources or not _in_advance:
        with _new_head(resources) as head:
            yield head
    else:
        head, stack = _in_advance.pop()
        with stack:
            yield head


@contextmanager
def _new_head(resources: Mapping[str, int]) -> Iterator[Head]:
    with ray_folder(os.environ) as folder, (folder / _LOG).open("wb") as log, _process_group() as group:
        environment = os.environ | node_environment(os.environ) | head_environment(folder / "home")
        command = head_command(folder, resources)
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, process_group=group
        ) as process:
            try:
                yield Head(process, folder)
            finally:
                process.kill()


@contextmanager
def _process_group() -> Iterator[int | None]:
    """Give a process group that ends when the driver does, even by SIGKILL, and not before.

    In the driver's own group, Ctrl-C or `timeout` would end Ray before the search is recorded.
    """
    if os.name != "posix":
        yield None  # on Windows, Ray's processes end with their parent
        return
    with subprocess.Popen(_KILL_GROUP_AFTER_INPUT, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            leader.communicate(b"\n")  # closing would not do: a forked child may hold the pipe open
