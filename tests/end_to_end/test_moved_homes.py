"""A home that was moved, copied or restored, with its own MLflow database. No Ray runs here."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import pytest
from mlflow import MlflowClient

import shiftune
import toys
from homes import contents, search_here
from shiftune.state import locations
from shiftune.state.own_search import own_id
from shiftune.tracking.experiments import open_experiment
from shiftune.tracking.mlflow_store import local_uri, open_client

STORED = Path(__file__).parents[1] / "stored"
SPEC = toys.spec_for(
    {role: f"{role}.npz" for role in ("source", "target", "test")},
    steps=5,
    search={"trials": 1, "baselines": 0, "stopping": {"enabled": False}},
    storage="kept",
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project with its data, its storage, a registered model and a config."""
    project = tmp_path_factory.mktemp("original") / "project"
    project.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        patch.setenv("SHIFTUNE_HOME", ".shiftune")
        toys.write_domains(project, toys.blobs, count=60)
        search_here(SPEC).config.save("best.yaml")
        shiftune.promote("toy", alias="champion")
    return project


@pytest.fixture
def enter(monkeypatch):
    def into(project, home=".shiftune"):
        monkeypatch.chdir(project)
        monkeypatch.setenv("SHIFTUNE_HOME", home)
        return project

    return into


@pytest.fixture
def copy(original, enter, tmp_path):
    before = contents(original)
    yield enter(shutil.copytree(original, tmp_path / "Ada's copy"))
    assert contents(original) == before


def test_a_copy_reads_extends_trains_and_promotes_in_its_own_folder(copy):
    assert shiftune.status("toy").trials == {"complete": 1}
    assert shiftune.best("toy").config.data.source == str(copy / "source.npz")
    best = search_here(SPEC, trials=2, report=True)
    shiftune.train(best.config, "model", device="cpu")
    assert shiftune.promote("toy", alias="champion", model="model").version == 2
    for version in MlflowClient(local_uri(), local_uri()).search_model_versions():
        assert version.source.startswith(copy.as_uri())
    assert len(list(copy.glob(".shiftune/artifacts/*/artifacts/model/weights.safetensors"))) == 3


def test_a_project_that_moves_twice_works_and_leaves_nothing_behind(copy, enter, tmp_path, monkeypatch):
    search_here(SPEC, trials=2)
    shiftune.best("toy", trial=1).config.save("best.yaml")
    moved = enter(copy.rename(tmp_path / "moved"))
    assert shiftune.train("best.yaml", track=False).config.data.source == str(moved / "source.npz")
    assert shiftune.status("toy").state == "idle"
    for trial in (0, 1):
        pulled = shiftune.Predictor.load(shiftune.pull("toy", "model", trial=trial))
        assert pulled.config.data.target == str(moved / "target.npz")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())
    assert len(mlflow.pyfunc.load_model("models:/toy@champion").predict(toys.blobs(3, 0)[0])) == 3
    assert not copy.exists()


def test_data_that_stayed_behind_is_read_where_it_is(original, enter, tmp_path):
    shutil.copytree(original / ".shiftune", tmp_path / ".shiftune")
    enter(tmp_path)
    assert shiftune.best("toy").config.data.source == str(original / "source.npz")


def test_a_database_that_cannot_be_written_is_still_read(copy, caplog):
    with (copy / ".shiftune/mlflow.db").open("r+b") as database:
        database.seek(18)
        database.write(b"\3")  # SQLite then only reads it, whoever the user is
    assert shiftune.Predictor.load(shiftune.pull("toy", "model")).classes
    assert "readonly" in caplog.text


def test_a_missing_artifact_is_explained_by_its_true_cause(copy):
    folder = copy / ".shiftune/artifacts" / shiftune.best("toy").trial.run_id
    (folder / "artifacts/model/weights.safetensors").unlink()
    with pytest.raises(shiftune.ShiftuneError, match=r"has no model/weights.*The file is gone from"):
        shiftune.pull("toy", "model")
    shutil.rmtree(folder)
    with pytest.raises(shiftune.ShiftuneError, match="which is not on this machine"):
        shiftune.best("toy")


def test_a_store_that_version_1_split_in_two_is_made_whole(copy):
    for folder in copy.glob(".shiftune/artifacts/*/artifacts/model"):
        shutil.rmtree(folder.parents[1])  # as if it had been written to the old folder
    assert shiftune.Predictor.load(shiftune.pull("toy", "model")).classes
    assert any(copy.glob(".shiftune/artifacts/*/artifacts/model/weights.safetensors"))


def test_artifacts_that_their_owner_put_elsewhere_stay_there(copy, tmp_path):
    client, elsewhere = open_client(local_uri()), (tmp_path / "big disk" / "artifacts").as_uri()
    client.log_text(client.create_run(client.create_experiment("own", elsewhere)).info.run_id, "", "a.txt")
    assert open_experiment(open_client(local_uri()), local_uri(), "own").artifact_location == elsewhere


def test_an_experiment_that_mlflow_placed_in_the_project_moves_with_it(copy, enter, tmp_path):
    open_client(local_uri()).create_experiment("own", str(copy / "mlruns" / "7"))
    search_here(SPEC | {"name": "other", "tracking": {"experiment": "own"}})
    enter(copy.rename(tmp_path / "moved"))
    assert shiftune.Predictor.load(shiftune.pull("other", "model")).classes


def test_the_driver_of_version_1_is_looked_for_in_the_home_as_it_lies(enter, tmp_path):
    shutil.unpack_archive(STORED / "version_1.zip", enter(tmp_path, "home"))
    study = f"sqlite:///{tmp_path}/old/home/searches/stored/study.db"
    Path("home/searches/stored/driver.json").write_text(json.dumps({"version": 1, "study": study}))
    assert shiftune.status("stored").state == "idle"
    assert (Path("home/searches/stored") / own_id("stored")).is_dir()
    assert not (tmp_path / "old").exists()


def test_a_jobs_driver_stores_no_password(home, monkeypatch):
    monkeypatch.setattr(locations, "_stores_passwords", True)  # so that it is set back
    study, uri = "postgresql://ada:hush@db/studies", "https://ada:hush@mlflow/"
    locations.remember("toy", "driver", study=study)
    assert locations.recall("toy", "driver") == {"study": study}
    locations.store_no_passwords()
    locations.remember("toy", "driver", study=study)
    locations.remember_search("toy", uri, "abcd")
    assert locations.recall("toy", "tracking") == {"uri": "https://mlflow/", "search_id": "abcd"}
    assert not any(b"hush" in content for content in contents(home).values() if content)
