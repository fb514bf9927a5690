"""What each version of the formats stored still opens, whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

import shiftune
from stored.make import FACTORY, NAME, SAMPLES

ARCHIVES = sorted(Path(__file__).parents[1].glob("stored/version_*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def answers(request, tmp_path, monkeypatch):
    """Unpacks an archive into the current folder, and gives what its release found there."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    stored = json.loads(Path("answers.json").read_text())
    # MLflow records absolute paths, and a user's folder would not have moved.
    with closing(sqlite3.connect("home/mlflow.db")) as database, database:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(change, (stored["folder"], str(tmp_path)))
    return stored


def holds(found, stored):
    """A later release may add keys."""
    if isinstance(stored, dict):
        return all(key == "version" or holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def assert_answers_as_it_did(folder, kind, answers):
    model = shiftune.Predictor.load(folder, "cpu", allow_factory=FACTORY)
    assert list(model.classes) == answers["classes"][kind]
    assert np.allclose(model.probabilities(SAMPLES[kind]), answers["probabilities"][kind], atol=1e-4)


def test_there_is_an_archive():
    assert "version_1.zip" in [archive.name for archive in ARCHIVES]


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_model_predicts_as_it_did(kind, answers):
    assert_answers_as_it_did(f"{kind}/model", kind, answers)


def test_a_config_keeps_its_values_and_trains(answers):
    config = shiftune.Config.load("best.yaml")
    assert holds(config.to_dict(), yaml.safe_load(Path("best.yaml").read_text()))
    data = {"source": "images/source.npz", "target": "images/target.npz"}
    model = shiftune.train(config, track=False, device="cpu", **data)
    # Another processor rounds otherwise, and training magnifies that.
    stored = np.argmax(answers["probabilities"]["images"], axis=1)
    assert (model.probabilities(SAMPLES["images"]).argmax(axis=1) == stored).mean() > 0.8


def test_a_search_is_read_whole(answers):
    assert holds([record.to_dict() for record in shiftune.trials(NAME)], answers["trials"])
    assert holds(shiftune.best(NAME).to_dict(), answers["best"])
    assert_answers_as_it_did(shiftune.pull(NAME, "pulled", trial=0), "images", answers)
    assert answers["best"]["trial"]["method"] in shiftune.report(NAME, "report.html").read_text()


def test_a_search_goes_on(answers, cluster):
    shiftune.search("spec.yaml", trials=3, show_progress=False, report=False)
    *earlier, added = (record.to_dict() for record in shiftune.trials(NAME))
    assert holds(earlier, answers["trials"])
    assert added["state"] == "complete" and not added["is_baseline"]
