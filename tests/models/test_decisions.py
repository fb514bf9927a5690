"""Thresholds and costs: their mathematics, and that every way of using a model follows them."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import norm

import toys
from shiftune_models import InputError, Predictor, decide, evaluate, export, predict, train
from shiftune_models.configuration.decision import Decision, read_decision
from shiftune_models.serving import Served
from shiftune_models.tasks.classification.rules import lower_bound
from shiftune_models.tasks.classification.task import Classification

PAIR, THREE = Classification(("bad", "good")), Classification(("a", "b", "c"))


def pair(odds):
    return np.column_stack([expit(odds), expit(-odds)]).astype(np.float32)


@pytest.mark.parametrize("count", [5, 29, 200])
def test_a_threshold_catches_what_was_asked_nine_times_in_ten(count):
    random = np.random.default_rng(count)
    caught = np.array([norm.sf(lower_bound(random.normal(size=count), 0.9)) for _ in range(600)])
    assert 0.86 < (caught >= 0.9).mean() < 0.96


def test_a_threshold_between_separate_classes_lies_midway():
    odds = np.concatenate([np.linspace(4, 6, 40), np.linspace(-6, -4, 40)])
    rule = PAIR.decisions.fit(Decision(("bad",), 0.9), pair(odds), (pair(odds), np.repeat([0, 1], 40)))
    assert (rule.labels, rule.flagged) == (40, 0.5)
    assert rule.threshold == pytest.approx(0.5, abs=0.02)


def test_costs_give_the_answer_of_least_expected_cost():
    found = softmax(np.random.default_rng(0).normal(size=(200, 3)), axis=1)
    rule = read_decision(THREE.classes, costs={"A": 10, "b": {"c": 0.1}})
    paid = {
        0: found[:, 1] + found[:, 2],
        1: 10 * found[:, 0] + found[:, 2],
        2: 10 * found[:, 0] + 0.1 * found[:, 1],
    }
    assert THREE.deciding(rule).outputs.predict(found).tolist() == pd.DataFrame(paid).idxmin(axis=1).tolist()
    assert read_decision(PAIR.classes, costs={"bad": 9}).threshold == pytest.approx(0.1)


def test_labels_correct_a_cost_threshold_for_a_model_that_is_too_sure():
    random = np.random.default_rng(0)
    true_odds = random.normal(0, 2, 20_000)
    labels, claimed = (random.random(20_000) > expit(true_odds)).astype(int), pair(2 * true_odds - 1)
    rule = PAIR.decisions.fit(read_decision(PAIR.classes, costs={"bad": 4}), claimed, (claimed, labels))
    assert rule.threshold == pytest.approx(expit(2 * np.log(1 / 4) - 1), rel=0.15)


def test_several_classes_are_flagged_together():
    task = THREE.deciding(read_decision(THREE.classes, ["b", "c"], threshold="30%"))
    found = np.array([[0.68, 0.15, 0.17], [0.75, 0.2, 0.05]], np.float32)
    assert task.outputs.columns(found)["label"].tolist() == ["c", "a"]
    assert task.outputs.columns(found)["confidence"] == pytest.approx([0.17, 0.75])


@pytest.mark.parametrize("typed", [0.9, "90%", "90 %", 90, "0,9"])
def test_a_share_may_be_typed_in_any_usual_way(typed):
    assert read_decision(PAIR.classes, " BAD", typed) == Decision(("bad",), 0.9)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"flag": "bda", "catch": 0.9}, "Did you mean 'bad'"),
        ({"flag": "bad", "catch": "100%"}, "below 1"),
        ({"catch": 0.9}, "which of the classes"),
        ({"flag": ["bad", "good"], "catch": 0.9}, "leave at least one"),
        ({"flag": "bad", "catch": 0.9, "threshold": 0.2}, "one of catch, threshold and costs"),
        ({"costs": {"bad": -1}}, "above 0"),
        ({"costs": {"bad": {"bad": 1}}}, "Only errors have a cost"),
    ],
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(InputError, match=message):
        read_decision(PAIR.classes, **rule)


@pytest.fixture(scope="module")
def blobs(vectors):
    return train(toys.config_for("source_only", vectors, steps=10), device="cpu")


@pytest.mark.parametrize(
    "rule", [{"flag": "1", "catch": 0.99}, {"flag": ["0", "2"], "threshold": 0.2}, {"costs": {"1": 20}}]
)
def test_a_rule_holds_in_predict_onnx_and_the_served_model(rule, blobs, vectors, tmp_path):
    blobs.save(folder := tmp_path / "model")
    decide(folder, vectors["test"], **rule)
    x, model = np.load(vectors["target"])["x"], Predictor.load(folder)
    labels = pd.read_csv(predict(folder, x, tmp_path / "p.csv"), dtype=str)["label"].tolist()
    assert labels != blobs.predict(x)["label"].tolist()
    session = onnxruntime.InferenceSession(export(folder, tmp_path / "m.onnx"))
    assert session.run(["label"], {"vectors": x})[0].tolist() == labels
    assert Served(model).predict(x)["label"].tolist() == labels
    if "catch" in rule:
        assert evaluate(folder, vectors["target"]).per_class["1"]["recall"] >= 0.99
    assert (evaluate(folder, vectors["target"]).cost is None) == ("costs" not in rule)


def test_labels_may_come_in_a_table_of_ids(table_model, tables, tmp_path):
    truth = pd.read_csv(tables["test"])
    truth["label"].rename_axis("id").to_csv(labels := tmp_path / "labels.csv")
    rule = {"flag": "=bad", "catch": 0.9}
    by_id = decide(table_model, truth.drop(columns="label"), labels=labels, **rule)
    assert by_id.config.decision == decide(table_model, truth, **rule).config.decision
    assert by_id.config.decision.labels == 150


def test_a_threshold_needs_labels_that_the_model_has_not_learnt(table_model, tables):
    rule, truth = {"flag": "=bad", "catch": 0.9}, pd.read_csv(tables["test"])
    few = pd.concat([truth[truth["label"] == "=bad"][:2], truth[truth["label"] != "=bad"]])
    for data, message in (
        (None, "Give labelled data"),
        (tables["source"], "was trained on"),
        (few, "Fewer than 3"),
    ):
        with pytest.raises(InputError, match=message):
            decide(table_model, data, **rule)


def test_training_again_keeps_the_share_that_is_flagged_unless_the_target_is_new(table_model, tables, caplog):
    rule = Decision(("=bad",), 0.9, threshold=0.5, labels=30, flagged=0.7)
    config = replace(table_model.config, decision=rule)
    again = train(config, steps=120, device="cpu")
    assert (again.predict(tables["target"])["label"] == "=bad").mean() == pytest.approx(0.7, abs=0.08)
    assert again.config.decision.labels == 30
    assert train(config, target=tables["test"], device="cpu").config.decision.labels == 0
    assert "it is now a guess" in caplog.text
    assert train(config, source=tables["test"], target=tables["target"]).config.decision.labels == 30
    replaced = replace(config, data=replace(config.data, target=tables["test"]))  # new data at the old path
    assert train(replaced, source=tables["test"]).config.decision.labels == 0


def test_the_share_that_is_flagged_counts_repeated_rows(table_model, tables):
    rows = pd.read_csv(tables["target"])
    target = pd.concat([rows, *[rows[rows["label"] == "-1"]] * 3])
    model = train(replace(table_model.config, decision=Decision(("=bad",), 0.9)), steps=400, target=target)
    flagged = (model.predict(target)["label"] == "=bad").mean()
    assert model.config.decision.flagged == pytest.approx(flagged, abs=0.03)


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_probabilities_get_a_column_for_each_class(name, table_model, tables, tmp_path):
    path = predict(table_model, tables["test"], tmp_path / name, probabilities=True)
    found = pd.read_csv(path) if name.endswith("csv") else pd.read_parquet(path)
    assert [x.lstrip("'") for x in found.columns] == ["id", "label", "confidence", *table_model.classes]
    assert np.allclose(found.iloc[:, 3:], table_model.probabilities(tables["test"]), atol=1e-6)


def test_a_class_named_like_a_column_does_not_replace_it(table_model, tables):
    model = replace(table_model, task=Classification(("Label", "label_")))
    found = model.predict(tables["test"], probabilities=True)
    assert found.columns.tolist() == ["id", "label", "confidence", "Label__", "label_"]
