"""A default search, from its ensemble to the labels that overrule it."""

import json

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import shiftune
import toys
from homes import search_here
from shiftune_models.tasks.evidence import Validation


def default_spec(data, **search):
    return toys.spec_for(data, method=None, search={"trials": 8} | search)


@pytest.fixture
def drifted(tmp_path):
    """Every sensor has gained an offset, and the classes overlap."""
    random, places = np.random.default_rng(0), {}
    for role, offset in (("source", 0), ("target", 1.5)):
        labels = np.arange(240) % 3
        frame = pd.DataFrame(random.normal(offset, 1, (240, 4)) + 3 * np.eye(3, 4)[labels] * [1, 1, -1, 1])
        frame = frame.add_prefix("sensor_").assign(label=np.array(["a", "b", "c"])[labels])
        frame.sample(frac=1, random_state=0).to_csv(tmp_path / f"{role}.csv", index=False)
        places[role] = str(tmp_path / f"{role}.csv")
    return places | {"test": places["target"]}


def test_an_ensemble_is_one_trial_one_config_and_one_model(drifted, tmp_path, home):
    search_here(default_spec(drifted) | {"model": {"backbone": "mlp"}}, report=True)  # as `init` writes
    records = shiftune.trials("toy")
    assert [x.method for x in records if not x.is_baseline] == [
        *("dann", "trees", "linear", "dann", "forest", "linear", records[-3].method, "ensemble")
    ]
    baseline = shiftune.best("toy", trial=shiftune.best("toy").baseline.number)
    assert baseline.trial == records[-2] and baseline.trial.method == "ensemble"
    assert {(records[n].is_baseline, records[n].params["view"]) for n in baseline.members} == {
        (True, "plain")
    }
    mixed = shiftune.best("toy", trial=records[-1].number)
    assert mixed.config.params["student"] > 0
    assert len(mixed.members) > 1 and mixed.to_dict()["members"] == mixed.members
    assert 0.5 < mixed.estimate.low < mixed.estimate.value < mixed.estimate.high
    assert mixed.trial.audit_accuracy > shiftune.best("toy").baseline.audit_accuracy

    mixed.config.save(tmp_path / "best.yaml")
    trained = shiftune.train(tmp_path / "best.yaml", device="cpu").predict(drifted["test"])
    pulled = shiftune.pull("toy", tmp_path / "pulled", trial=mixed.trial.number)
    pd.testing.assert_frame_equal(shiftune.Predictor.load(pulled).predict(drifted["test"]), trained)
    assert shiftune.evaluate(pulled, drifted["test"]).accuracy == mixed.trial.audit_accuracy
    promotion = shiftune.promote("toy", alias="champion", trial=mixed.trial.number)
    version = MlflowClient(uri := f"sqlite:///{home}/mlflow.db", uri).get_model_version(
        "toy", promotion.version
    )
    assert (version.run_id, float(version.tags["estimate.low"])) == (mixed.trial.run_id, mixed.estimate.low)

    search_here(default_spec(drifted))
    assert shiftune.trials("toy") == records
    search_here(default_spec(drifted, trials=9))
    assert [x.method for x in shiftune.trials("toy")[len(records) :]] == ["forest", "ensemble"]


def test_an_outranked_network_is_mixed_and_trained_again_as_it_was_stopped(drifted, tmp_path):
    search = {"trials": 6, "stopping": {"warmup_steps": 0, "min_peers": 1}}
    search_here(toys.spec_for(drifted, search=search, selection={"ensemble": True}))
    records = shiftune.trials("toy")
    mixed = shiftune.best("toy", trial=records[-1].number)
    assert "outranked" in {records[number].state for number in mixed.members}
    pulled = shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "pulled", trial=mixed.trial.number))
    mixed.config.save(tmp_path / "best.yaml")
    trained = shiftune.train(tmp_path / "best.yaml", device="cpu")
    assert np.allclose(*(x.probabilities(drifted["test"]) for x in (trained, pulled)), atol=1e-5)


def test_small_images_get_an_ensemble_that_ships_like_any_model(images, tmp_path):
    search_here(default_spec(images, trials=4, stopping={"enabled": False}), report=True)
    mixed = shiftune.best("toy", trial=shiftune.trials("toy")[-1].number)
    assert mixed.trial.method == "ensemble" and len(mixed.members) > 1

    def pulled(number):
        return shiftune.Predictor.load(shiftune.pull("toy", tmp_path / str(number), trial=number))

    found = pulled(mixed.trial.number).probabilities(images["test"])
    parts = [x.weight * pulled(x.trial).probabilities(images["test"]) for x in mixed.config.members]
    mean = sum(parts) ** (1 / mixed.config.temperature)
    assert np.allclose(found, mean / mean.sum(axis=1, keepdims=True), atol=1e-4)
    mixed.config.save(tmp_path / "best.yaml")
    trained = shiftune.train(tmp_path / "best.yaml", device="cpu")
    assert np.allclose(trained.probabilities(images["test"]), found, atol=1e-5)
    assert shiftune.export(trained, tmp_path / "model.onnx").exists()  # it is checked against ONNX Runtime


def test_labels_choose_for_every_command_in_rounds_and_can_be_forgotten(drifted, tmp_path, home):
    first = search_here(default_spec(drifted, trials=5))
    # As if the labels meant what a baseline says: no rule without labels could know.
    favoured = next(x.number for x in shiftune.trials("toy") if x.is_baseline and x.method == "linear")
    model = shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "favoured", trial=favoured))
    truth, asked = model.predict(drifted["target"]).set_index("id")["label"], []
    for count in (15, 30):
        asked += (ids := shiftune.suggest_labels("toy", count=15))
        truth[ids].to_csv(tmp_path / "labels.csv")
        chosen = shiftune.best("toy", labels=tmp_path / "labels.csv")
        assert chosen.estimate.labels == len(set(asked)) == count
    shiftune.suggest_labels("toy", count=5, output=tmp_path / "form.csv")
    form = pd.read_csv(tmp_path / "form.csv", dtype=str).set_index("id")["label"]
    assert form.dropna().to_dict() == truth[asked].to_dict()
    assert (chosen.trial.method, chosen.verdict) == ("refit", "unsure") and shiftune.best("toy") == chosen
    assert chosen.estimate.high - chosen.estimate.low < first.estimate.high - first.estimate.low

    pulled = shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "model"))
    assert pulled.config.origin.trial == chosen.trial.number
    assert pulled.config.temperature == chosen.config.temperature
    # A refit is calibrated by the likelihood of its out-of-fold answers, and not set to the estimate.
    answers = pulled.predict(drifted["target"])
    assert chosen.estimate.low < answers["confidence"].mean() < chosen.estimate.high
    client = MlflowClient(uri := f"sqlite:///{home}/mlflow.db", uri)
    version = shiftune.promote("toy", alias="champion").version
    assert client.get_model_version("toy", version).run_id == chosen.trial.run_id

    extended = search_here(default_spec(drifted, trials=7))
    assert extended.estimate.labels == 30
    assert shiftune.Config.load(next(home.rglob("winner.yaml"))).origin.trial == extended.trial.number
    assert shiftune.best("toy", forget_labels=True).estimate.labels == 0
    (history,) = home.rglob("decisions.json")
    assert [len(each["labels"]) for each in json.loads(history.read_text())["rounds"]] == [15, 15, 0]


def test_where_every_adapted_trial_fails_the_baseline_wins(vectors, tmp_path, own_methods):
    spec = toys.spec_for(vectors, search={"space": {"dann": {"lambda_domain": 1e38, "alpha_max": 1e38}}})
    best = search_here(spec)
    assert {x.state for x in shiftune.trials("toy") if not x.is_baseline} == {"diverged"}
    assert (best.trial.is_baseline, best.verdict) == (True, "no_gain")


@pytest.mark.parametrize("shares", [(0.95, 0.05, 0), (0.95, 0.025, 0.025), (1 / 3, 1 / 3, 1 / 3)])
@pytest.mark.parametrize("steps", [100, 400])
def test_a_sound_trial_is_not_stopped_for_a_skewed_target_or_a_short_run(tmp_path, shares, steps):
    random, data = np.random.default_rng(0), {}
    for role, odds, offset in (("source", None, 0), ("target", shares, 0.2)):
        labels = random.choice(3, 400, p=odds)
        x = random.normal(offset, 1, (400, 8)) + 5 * np.eye(3, 8)[labels]
        data[role] = toys.save(tmp_path / f"{role}.npz", x.astype(np.float32), labels)
    space = {"batch_norm": "joint", "alpha_max": 0.01}
    search = {"trials": 1, "baselines": 0, "space": space}
    best = search_here(toys.spec_for(data | {"test": data["target"]}, steps=steps, search=search))
    assert best.trial.state == "complete" and best.trial.audit_accuracy > 0.95


def test_unknown_classes_go_through_the_doctor_a_search_and_training_again(tmp_path):
    data = toys.write_open_set(tmp_path)
    spec = default_spec(data)
    spec["data"]["unknown_classes"] = True
    assert list(shiftune.doctor(spec).class_counts) == list("012345")
    best = search_here(spec, report=True)
    assert best.trial.audit_accuracy > 0.85
    pulled = shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "pulled")).predict(data["test"])
    assert (pulled["label"][240:] == "unknown").mean() > 0.8
    pd.testing.assert_frame_equal(shiftune.train(best.config, device="cpu").predict(data["test"]), pulled)


def test_a_search_too_short_to_mix_gets_its_ensemble_when_extended(drifted):
    search_here(default_spec(drifted, trials=3))
    first = len(shiftune.trials("toy"))
    search_here(default_spec(drifted, trials=6))
    mixed = shiftune.best("toy", trial=shiftune.trials("toy")[-1].number)
    assert mixed.trial.method == "ensemble" and min(mixed.members) < first


def test_rare_validation_labels_give_a_wide_interval_and_outweigh_a_few_more(tmp_path):
    data = toys.write_tables(tmp_path, share=0.05)
    best = search_here(toys.spec_for(data, method="linear", data_keys={"target_validation": data["test"]}))
    labels = Validation("balanced_accuracy", 300, 4 / (1 / 285 + 1 / 15))
    task = shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "model")).task
    expected = task.estimates.from_validation(best.trial.score, labels)
    assert vars(best.estimate) == pytest.approx(vars(expected), abs=1e-3)
    pd.DataFrame({"id": [0, 1], "label": "=bad"}).to_csv(tmp_path / "labels.csv", index=False)
    assert shiftune.best("toy", labels=tmp_path / "labels.csv") == best
