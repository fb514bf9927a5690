"""What each version of the formats stored still opens, whole."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import shiftune
import toys
from driving import Silent
from homes import search_here, without_ray
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.identity import identity_of
from shiftune.engine.plan import make_plan
from shiftune.migrations.searches import SEARCH_VERSION
from shiftune.selection.outputs import SearchData
from shiftune.specs.spec import load_spec
from shiftune.state.locking import SearchLock, study_url
from shiftune.state.study import Study
from shiftune.system.environment import mlflow_environment
from shiftune.tracking.audit import Audit
from shiftune.tracking.mlflow_store import local_uri
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.search_records import kept_by, open_records
from shiftune_models.configuration.config import Origin
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.settings import Setting, declared
from shiftune_models.data.store import ArrayStore
from shiftune_models.training.resolution import settings_for
from shiftune_models.validation.scoring import scored_rows
from stored.make import FACTORY, NAME, SAMPLES
from stored.make_guessed import CASES
from stored.make_unfinished import INTERRUPTED_STEP, KILLED, KILLED_TRIALS, PROMOTED

STORED = Path(__file__).parents[1] / "stored"
ARCHIVES = sorted(STORED.glob("version_*[0-9].zip"))


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks an archive far from where it was made, and gives what its release found there."""
    stored = {}

    def into_place(archive):
        shutil.unpack_archive(archive, tmp_path)
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)
        stored.update(json.loads(Path("answers.json").read_text()))
        return stored

    yield into_place
    assert not Path(stored["folder"]).exists()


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


def test_a_model_expects_what_it_did(unpack):
    unpack(STORED / "version_3.zip")
    stored = json.loads(Path("images/model/model.json").read_text())["expected"]
    assert asdict(shiftune.Predictor.load("images/model", "cpu").expected) == stored


def test_a_config_keeps_its_values_and_trains(answers):
    config = shiftune.Config.load("best.yaml")
    assert holds(config.to_dict(), yaml.safe_load(Path("best.yaml").read_text()))
    model = shiftune.train(config, track=False, device="cpu")  # its data has moved with the home
    # Another processor rounds otherwise, and training magnifies that.
    stored = np.argmax(answers["probabilities"]["images"], axis=1)
    assert (model.probabilities(SAMPLES["images"]).argmax(axis=1) == stored).mean() > 0.8


def test_a_search_is_read_whole(answers):
    assert holds([record.to_dict() for record in shiftune.trials(NAME)], answers["trials"])
    moved = json.dumps(answers["best"]).replace(answers["folder"], str(Path.cwd()))
    found, expected = shiftune.best(NAME).to_dict(), json.loads(moved)
    if estimate := expected.pop("estimate", None):  # not stored, but worked out by today's method
        # All 20 labels are right. Wilson's interval counts them as fewer, for the other 70 of 90 rows.
        worth = 20 * 70 / 90
        today = {"value": 0.99, "low": worth / (worth + 1.645**2), "high": 1}
        assert found["estimate"] == pytest.approx(estimate | today, abs=0.01)
    assert holds(found, expected)
    given = pd.read_csv("labels.csv", dtype={"id": str}).set_index("id")["label"] if estimate else {}
    assert StoredSearch(NAME).label_rounds.labels == dict(given)
    assert_answers_as_it_did(shiftune.pull(NAME, "pulled", trial=0), "images", answers)
    assert answers["best"]["trial"]["method"] in shiftune.report(NAME, "report.html").read_text()


def test_a_search_and_its_model_have_a_whole_working_life(answers):
    assert not shiftune.drift(shiftune.pull(NAME, "pulled"), SAMPLES["images"]).shifted
    with without_ray():
        again = shiftune.adapt(NAME, SAMPLES["images"], name="again", trials=1, show_progress=False)
    assert shiftune.compare(NAME, again.search).same_target is False
    assert shiftune.clean().files == []  # it did not note which are its own
    assert shiftune.delete("again") and [search.name for search in shiftune.list_searches()] == [NAME]


def test_a_search_goes_on(answers):
    search_here("spec.yaml", trials=3)
    *earlier, added = (record.to_dict() for record in shiftune.trials(NAME) if not record.labels)
    search = StoredSearch(NAME)
    assert (search.refit.labels if search.refit else 0) == len(search.label_rounds.labels)
    assert holds(earlier, answers["trials"])
    assert added["state"] == "complete" and not added["is_baseline"]
    assert shiftune.Predictor.load(shiftune.pull(NAME, "pulled", trial=added["number"])).classes


def test_version_1_goes_on_counting_repeated_rows_and_a_new_search_does_not(unpack):
    unpack(STORED / "version_1.zip")
    x, y = toys.shapes(30, 0)
    data = dict.fromkeys(("source", "test"), toys.save("once.npz", x, y))
    data["target"] = toys.save("twice.npz", np.concatenate([x, x]))
    arrays, counts = ArrayStore(Path("cache")), {}
    search_here(toys.spec_for(data, "new", steps=2, search={"trials": 1, "baselines": 0}))
    for name in (NAME, "new", "not_begun"):
        kept = kept_by(SearchLock(name, study_url(name, None)))
        plan, _ = make_plan(load_spec(toys.spec_for(data)), arrays, kept)
        counts[name] = len(scored_rows(plan.template, plan.prepared.domains, arrays.open))
    assert counts == {NAME: 60, "new": 30, "not_begun": 30}


def test_a_search_is_planned_on_once_methods_share_a_new_setting(answers, with_a_new_shared_setting):
    lock = SearchLock(NAME, study_url(NAME, None))
    plan, target_ids = make_plan(load_spec("spec.yaml", trials=3), ArrayStore(Path("cache")), kept_by(lock))
    labelled = plan.prepared.domains.labelled
    audit = Audit.prepare(plan.spec.data.audit, plan, ArrayStore(Path("cache")))
    identity = identity_of(plan, {"audit": audit.content_hash()})
    data = SearchData(labelled.task, labelled.shares.tolist(), target_ids, len(target_ids))
    with open_records(plan, lock, local_uri(), identity, data, 0) as records:
        assert {trial.params["added_later"] for trial in records.trials} == {0.5}
        coordinator = Coordinator(plan, records.storage, Silent(), records.study, records.trials)
        assert coordinator.remaining() == (1, 0)  # the stored baseline and first candidates are not run again
        assert not coordinator.start_next().is_baseline


def test_a_search_of_a_later_release_is_refused(vectors):
    spec = toys.spec_for(vectors, steps=2, search={"trials": 1, "baselines": 0})
    search_here(spec)
    with closing(Study(SearchLock("toy", study_url("toy", None)))) as study:
        study.set_manifest(study.manifest() | {"version": SEARCH_VERSION + 1, "identity": {}})
    with pytest.raises(shiftune.InputError, match="The search toy"):
        search_here(spec)


def test_a_registered_model_serves_with_its_own_code_and_with_todays(unfinished):
    script = (
        "import sys, mlflow, numpy; model = mlflow.pyfunc.load_model(sys.argv[1]);"
        "print(model.predict(numpy.load('images/test.npz')['x']).to_json(orient='columns'))"
    )
    stored = unfinished["promoted"]
    shiftune.trials(PROMOTED)  # any command tells MLflow where the home is now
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


def test_a_training_resumes_although_its_config_has_gained_the_searchs_id(vectors, tmp_path):
    def interrupt(report):
        raise KeyboardInterrupt

    config, reports = replace(toys.config_for("dann", vectors), origin=Origin("toy", 0)), []
    with pytest.raises(KeyboardInterrupt):
        shiftune.train(config, tmp_path / "model", track=False, on_report=interrupt)
    config = replace(config, origin=Origin("toy", 0, "abcd"))
    shiftune.train(config, tmp_path / "model", track=False, on_report=reports.append)
    assert reports[0].step == 2


def test_an_interrupted_training_resumes_even_with_a_new_setting(unfinished, with_a_new_shared_setting):
    reports = []
    model = shiftune.train("config.yaml", "model", device="cpu", on_report=reports.append)
    assert reports[0].step == INTERRUPTED_STEP + 1
    assert np.allclose(
        model.probabilities("images/test.npz"), unfinished["training"]["probabilities"], atol=0.02
    )


@pytest.fixture(params=[2, 3], ids="version {}".format)
def version(request):
    return request.param


@pytest.mark.parametrize("name", CASES)
def test_what_was_made_with_earlier_guesses_keeps_its_answers_and_goes_on(name, version, unpack):
    guessed = unpack(STORED / f"version_{version}_guessed.zip")["probabilities"]
    samples, stored = f"{name}/new.csv", pytest.approx(np.array(guessed[name]), abs=1e-4)
    assert shiftune.Predictor.load(f"{name}/model").probabilities(samples) == stored
    assert not shiftune.drift(f"{name}/model", samples).shifted
    retrained = shiftune.train(f"{name}/best.yaml", track=False, device="cpu")
    if (name, version) == ("codes", 2):  # a new model no longer takes them for measurements
        assert [x.missing.values for x in retrained.config.model.columns if x.name == "load"] == [(-9999,)]
    else:
        assert retrained.probabilities(samples) == stored
    for count in (2, 3):
        search_here(f"{name}/spec.yaml", trials=count)
        assert len(shiftune.trials(name)) == count
    assert shiftune.Predictor.load(shiftune.pull(name, "pulled", trial=0)).probabilities(samples) == stored
