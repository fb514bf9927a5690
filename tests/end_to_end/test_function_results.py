"""What a search of a user's function leaves in MLflow, and what the commands make of it. No Ray runs here."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import safetensors.torch

import own_loop
import shiftune
from homes import search_here
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.mlflow_store import local_uri
from shiftune.tracking.reader import StoredSearch
from shiftune_models.validation import scoring

NAME = "blobs"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    spec = own_loop.write_project(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setenv("SHIFTUNE_HOME", str(folder / "made"))
        search_here(spec)
        (folder / "made").rename(folder / "kept")
        yield folder, spec


@pytest.fixture
def best(project, home, monkeypatch):
    shutil.copytree(project[0] / "kept", home)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())
    return shiftune.best(NAME)


def test_a_run_shows_the_function_its_settings_and_what_it_wrote(best):
    search = StoredSearch(NAME)
    run = search.run_of(best.trial.number)
    assert run.data.params["function"] == "blob_loop:train"
    assert float(run.data.params["lr_start"]) == best.trial.params["lr@start"]
    assert not {"backbone", "batch_size", "steps"} & {*run.data.params, *search.parent.data.tags}
    files = Artifacts(search.client, run)
    assert files.walk("run") == ["run/notes/width.txt"]
    assert int(files.read("run/notes/width.txt")) == best.trial.params["width"]
    tags = search.client.get_experiment(search.experiment_id).tags
    view = json.loads(tags["mlflow.sharedViewState.shiftune-charts"])
    assert {"SCATTER-width", "SCATTER-lr_start"} <= {chart["uuid"] for chart in view["compareRunCharts"]}


def test_pulled_weights_load_into_the_users_own_network(best, tmp_path):
    from blob_network import build

    weights = safetensors.torch.load_file(shiftune.pull(NAME, tmp_path / "model") / "weights.safetensors")
    build(best.trial.params["width"]).load_state_dict(weights, strict=True)


def test_a_model_is_registered_without_a_factory_and_served_with_one(best, caplog):
    x = np.load("data/target.npz")["x"]
    stored = mlflow.pyfunc.load_model(shiftune.promote(NAME, alias="kept").uri)
    assert "MLflow cannot serve them" in caplog.text
    with pytest.raises(shiftune.InputError, match="only your code can build it"):
        stored.predict(x)
    uri = shiftune.promote(NAME, alias="live", allow_factory="blob_loop:factory").uri
    code = Path(mlflow.artifacts.download_artifacts(uri)) / "code"
    assert {"blob_loop.py", "blob_network.py"} <= {file.name for file in code.iterdir()}
    search = StoredSearch(NAME)
    logged = pd.read_csv(
        Artifacts(search.client, search.run_of(best.trial.number)).folder / "target_predictions.csv"
    )
    served = mlflow.pyfunc.load_model(uri).predict(x)
    assert served["label"].astype(int).tolist() == logged["label"].tolist()


def test_a_retrained_model_is_logged_beside_its_trial_and_promoted(best, tmp_path):
    shiftune.train(best.config, tmp_path / "model", device="cpu")
    search = StoredSearch(NAME)
    (run,) = search.client.search_runs([search.experiment_id], "run_name LIKE 'train-%'")
    assert (run.info.status, run.data.params["function"]) == ("FINISHED", "blob_loop:train")
    assert shiftune.promote(NAME, alias="live", model=tmp_path / "model").version == 1


def test_a_few_labels_choose_among_its_trials(best, tmp_path):
    rows = sorted({*map(int, shiftune.suggest_labels(NAME, count=10)), *range(20)})
    truth = pd.Series(np.load("data/target.npz")["y"], name="label").rename_axis("id")
    truth[rows].to_csv(tmp_path / "labels.csv")
    chosen = shiftune.best(NAME, labels=tmp_path / "labels.csv")
    assert (best.estimate.labels, chosen.estimate.labels) == (0, len(rows))
    assert shiftune.Predictor.load(shiftune.pull(NAME, tmp_path / "model")).config == chosen.config


def test_labels_outside_the_scoring_sample_choose_too_and_train_nothing(project, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "MOST_ROWS", 60)
    search_here(project[1] | {"name": "sampled"})
    before = shiftune.trials("sampled")
    truth = pd.Series(np.load("data/target.npz")["y"], name="label").rename_axis("id")
    outside = truth.drop([*map(int, StoredSearch("sampled").data.target_ids)])[:30]
    outside.to_csv(tmp_path / "labels.csv")
    assert shiftune.best("sampled", labels=tmp_path / "labels.csv").estimate.labels == 30
    search = StoredSearch("sampled")
    assert search.trials() == before
    logged = pd.read_csv(Artifacts(search.client, search.run_of(0)).folder / "target_predictions.csv")
    assert search.labelled.outputs(0).predictions[60:].tolist() == logged["label"][outside.index].tolist()


def test_it_is_compared_listed_and_deleted(best, project):
    spec = project[1]
    search_here(spec | {"name": "other", "search": spec["search"] | {"seed": 1}})
    found = shiftune.compare(NAME, "other")
    assert (found.same_target, found.differences["search.seed"]) == (True, [0, 1])
    assert found.agreement > 0.8
    assert shiftune.delete("other")
    assert [(x.name, x.state, x.winner) for x in shiftune.list_searches()] == [
        (NAME, "finished", best.trial.number)
    ]
