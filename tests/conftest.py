import os

import pytest
import torch
from hypothesis import settings

import toys

os.environ["HF_HUB_OFFLINE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_CACHE"] = f"{os.devnull}/hub"  # no default may depend on what this machine has downloaded
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # or the other test process starves these trials
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):  # tests never touch a cluster or server of the user's
    os.environ.pop(name, None)
torch.set_num_threads(1)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTUNE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return toys.write_domains(tmp_path_factory.mktemp("images"), toys.shapes)


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    return toys.write_domains(tmp_path_factory.mktemp("vectors"), toys.blobs, count=600)


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    return toys.write_tables(tmp_path_factory.mktemp("tables"))


@pytest.fixture(scope="session")
def table_model(tables):
    from shiftune_models import train

    return train(toys.config_for("dann", tables, steps=60), device="cpu")


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    return toys.write_timm_model(tmp_path_factory.mktemp("timm") / "tiny")


@pytest.fixture(scope="session")
def teacher(tmp_path_factory, images):
    """A trained model's folder."""
    from shiftune_models import train

    folder = tmp_path_factory.mktemp("teacher") / "model"
    train(toys.config_for("source_only", images, steps=60), folder, device="cpu")
    return str(folder)


@pytest.fixture
def own_methods():
    """For a test that registers methods."""
    from shiftune_models.methods import METHODS

    before = set(METHODS)
    yield
    for name in set(METHODS) - before:
        del METHODS[name]


@pytest.fixture
def toy_seams(monkeypatch):
    import seams

    for registry, entry in seams.ENTRIES:
        monkeypatch.setitem(registry, entry.name, entry)


@pytest.fixture(scope="session")
def series(tmp_path_factory):
    return toys.write_domains(tmp_path_factory.mktemp("series"), toys.waves)


@pytest.fixture(scope="session")
def amounts(tmp_path_factory):
    return toys.write_domains(tmp_path_factory.mktemp("amounts"), toys.amounts, count=600)


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    return toys.write_tables(tmp_path_factory.mktemp("text"), make=toys.reviews)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return toys.write_text_encoder(tmp_path_factory.mktemp("encoder") / "tiny")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return toys.write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return toys.write_vision_language_model(tmp_path_factory.mktemp("reader") / "reader")


@pytest.fixture
def run_of(tmp_path):
    """Make runs for the loop in small_loop.py, and close them afterwards."""
    from shiftune_models import Run
    from small_loop import CPU, config_of

    def make(method="dann", observer=None, **params):
        runs.append(Run(config_of(method, **params), CPU, tmp_path / "run", observer))
        return runs[-1]

    runs = []
    yield make
    for run in runs:
        run.close()
