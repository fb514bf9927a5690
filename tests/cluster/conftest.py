"""These tests need root, and the servers that `make install-cluster` fetches."""

import zlib
from contextlib import ExitStack

import pytest

from common import tiny_domains
from nodes import TOKEN, Nodes
from stores import Stores, open_folder


@pytest.fixture(scope="session")
def stores():
    with ExitStack() as stack:
        yield Stores(stack)


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)


@pytest.fixture(scope="module")
def nodes(stores):
    """A head, and two workers with a logical GPU each."""
    with ExitStack() as stack:
        cluster = stack.enter_context(Nodes(open_folder(stack), stores.s3.environment))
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
            "search": {"trials": 3, "baselines": 1, "baseline_seeds": 1} | search,
            "study": stores.study,
            "tracking": {"uri": stores.mlflow.uri},
        }

    return spec
