"""What each version of the formats stored still opens, whole."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

import shiftune
from driving import Silent
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.identity import identity_of
from shiftune.engine.plan import make_plan
from shiftune.selection.outputs import SearchData
from shiftune.specs.spec import load_spec
from shiftune.state.locking import SearchLock, study_url
from shiftune.system.environment import mlflow_environment
from shiftune.tracking.audit import Audit
from shiftune.tracking.mlflow_store import local_uri
from shiftune.tracking.search_records import open_records
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.settings import Setting, declared
from shiftune_models.data.store import ArrayStore
from shiftune_models.training.resolution import settings_for
from stored.make import FACTORY, NAME, SAMPLES
from stored.make_unfinished import INTERRUPTED_STEP, KILLED, KILLED_TRIALS

PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
STORED = Path(__file__).parents[1] / "stored"
ARCHIVES = sorted(STORED.glob("version_*[0-9].zip"))


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks an archive into the current folder, and gives what its release found there."""

    def into_place(archive):
        shutil.unpack_archive(archive, tmp_path)
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)
        stored = json.loads(Path("answers.json").read_text())
        # Paths are stored whole, and a user's folder would not have moved.
        with closing(sqlite3.connect("home/mlflow.db")) as database, database:
            for table, column in PATH_COLUMNS:
                change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                database.execute(change, (stored["folder"], str(tmp_path)))
        for file in Path("home/searches").glob("*/unsent.json"):
            file.write_text(file.read_text().replace(stored["folder"], str(tmp_path)))
        return stored

    return into_place


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def answers(request, unpack):
    return unpack(request.param)


@pytest.fixture
def unfinished(unpack):
    return unpack(STORED / "version_1_unfinished.zip")


@pytest.fixture
def with_a_new_shared_setting(monkeypatch):
    """As in a later release."""

    def later(settings_class):
        return declared(settings_class) | ({"added_later": Setting(0.5)} if settings_class is Recipe else {})

    monkeypatch.setattr("shiftune_models.training.gradient.assembly.declared", later)
    assert "added_later" in settings_for("dann", None)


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


def test_a_search_is_planned_on_once_methods_share_a_new_setting(answers, with_a_new_shared_setting):
    plan, target_ids = make_plan(load_spec("spec.yaml", trials=3), ArrayStore(Path("cache")))
    labelled, lock = plan.prepared.domains.labelled, SearchLock(NAME, study_url(NAME, None))
    audit = Audit.prepare(plan.spec.data.audit, plan, ArrayStore(Path("cache")))
    identity = identity_of(plan) | {"the content of the audit": audit.content_hash()}
    data = SearchData(labelled.task, labelled.shares.tolist(), target_ids, len(target_ids))
    with open_records(plan, lock, local_uri(), identity, data, 0) as records:
        assert {trial.params["added_later"] for trial in records.trials} == {0.5}
        coordinator = Coordinator(plan, records.study, records.trials, None, Silent())
        assert coordinator.remaining() == (1, 0)  # the stored baseline and first candidates are not run again
        assert not coordinator.start_next().is_baseline


def test_a_registered_model_serves_with_its_own_code_and_with_todays(unfinished):
    script = (
        "import sys, mlflow, numpy; model = mlflow.pyfunc.load_model(sys.argv[1]);"
        "print(model.predict(numpy.load('images/test.npz')['x']).to_json(orient='columns'))"
    )
    stored = unfinished["promoted"]
    environment = mlflow_environment({}) | dict(os.environ) | {"MLFLOW_TRACKING_URI": local_uri()}
    for first in ("", "import shiftune_models.serving;"):
        command = [sys.executable, "-c", first + script, stored["uri"]]
        served = json.loads(subprocess.check_output(command, env=environment))
        assert list(served["label"].values()) == stored["labels"]
        assert np.allclose(list(served["confidence"].values()), stored["confidences"], atol=1e-4)


def test_a_killed_search_sends_what_it_had_not_and_goes_on(unfinished, cluster):
    ended = unfinished["killed"]["ended"]
    assert [(x.state, x.params, x.score) for x in shiftune.trials(KILLED)][: len(ended)] == [
        (x["state"], x["params"], x["measures"]["score"]) for x in ended
    ]
    best = shiftune.search("spec.yaml", show_progress=False, report=False)
    states = [record.state for record in shiftune.trials(KILLED) if not record.is_baseline]
    assert Counter(states) == {"complete": KILLED_TRIALS, "interrupted": 1}
    assert shiftune.Predictor.load(shiftune.pull(KILLED, "pulled")).config == best.config


def test_an_interrupted_training_resumes_even_with_a_new_setting(unfinished, with_a_new_shared_setting):
    reports = []
    model = shiftune.train("config.yaml", "model", device="cpu", on_report=reports.append)
    assert reports[0].step == INTERRUPTED_STEP + 1
    assert np.allclose(
        model.probabilities("images/test.npz"), unfinished["training"]["probabilities"], atol=0.02
    )
