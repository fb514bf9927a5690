"""These tests need root, `ip`, and the servers that `make install-cluster` fetches."""

import ctypes
import subprocess
import sys
import sysconfig
import venv
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest

from common import tiny_domains
from nodes import TOKEN, Nodes
from stores import Stores, open_folder

NEW_NETWORK = 0x40000000  # CLONE_NEWNET


@pytest.fixture(scope="session")
def own_network():
    """A loopback for each test process, since the agent of every Ray head wants the same port."""
    if ctypes.CDLL(None).unshare(NEW_NETWORK):
        raise PermissionError("A network of its own needs root.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.fixture(scope="session")
def stores(own_network):
    with ExitStack() as stack:
        yield Stores(stack)


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)


def thin_python(folder):
    """Of a venv that borrows this one's packages. For a job's requirements, Ray copies the whole venv."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "borrowed.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    )
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def nodes(stores):
    """A head, and two workers with a logical GPU each."""
    with ExitStack() as stack:
        folder = open_folder(stack)
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(
            sys, "executable", thin_python(folder / "venv")
        )
        cluster = stack.enter_context(Nodes(folder, stores.s3.environment))
        cluster.add_worker()
        cluster.add_worker()
        yield cluster


@pytest.fixture
def spec_on(stores, request):
    """Gives the test's own small search, with its data in a folder."""

    def spec(folder, steps=200, **search):
        return {
            "name": f"search-{zlib.crc32(request.node.nodeid.encode())}",
            "data": tiny_domains(folder),
            "method": "dann",
            "train": {"steps": steps, "batch_size": 16},
            # TPE's choices depend on the order in which trials end, and some would diverge.
            "search": {"trials": 3, "baselines": 1, "baseline_seeds": 1, "sampler": "random"} | search,
            "study": stores.study,
            "tracking": {"uri": stores.mlflow.uri},
        }

    return spec
