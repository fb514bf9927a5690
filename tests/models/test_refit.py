"""Training on a few target labels. The learner's contract is in test_learner_contract.py."""

import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import toys
from shiftune_models import train
from shiftune_models.configuration.config import Config, Member
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError
from shiftune_models.inference.exporting import export
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs.networks import fetch_backbone
from shiftune_models.tasks.classification.refitting import ClassFlags
from shiftune_models.tasks.regression.refitting import PlainValues
from shiftune_models.training.refit import experts
from shiftune_models.training.refit.configs import refit_config
from shiftune_models.training.refit.recipe import Answered, fit_correction
from shiftune_models.training.refit.space import fit_space


def corrected(x, means, rows, labels, metric="accuracy"):
    """Return the correction's answers for all of x, and its out-of-fold ones for the labelled rows."""
    width = means.shape[1]
    part, guesses = (ClassFlags(width), means.argmax(1)) if width > 1 else (PlainValues(), means[:, 0])
    target = Answered(x, means, guesses, np.ones(len(x)))
    space = fit_space(x, means, None, False, 0)
    correction, held = fit_correction(
        space, part, metric, None, target, replace(target[rows], labels=labels), 0
    )
    return correction(x, means), held


def answers(classes, width=3):
    return 0.85 * np.eye(width)[classes] + 0.15 / width


def label_file(path, ids, labels):
    pd.DataFrame({"id": ids, "label": labels}).to_csv(path, index=False)
    return path


def test_the_kernel_is_ridge_regression_on_waves_that_approximate_gaussians(monkeypatch):
    monkeypatch.setattr(experts, "_AMPLITUDES", np.array([5.0]))
    x, y = toys.amounts(60, 0)
    means, values, weights = x[:, :1], y[:, None] / 1000, np.linspace(0.5, 1.5, 60)
    space = fit_space(x, means, None, False, 0)
    points = space.points(x, means)
    evidence = experts.Evidence(points, values[:, 0], values, weights, points, None, space.waves, 0)
    waves = space.waves(points).astype(np.float64)
    ridge = Ridge(1 / 5, fit_intercept=False).fit(waves, (values - means)[:, 0], weights)
    assert np.allclose(evidence.fit(np.arange(60), 1)[1][:, 0], means[:, 0] + ridge.predict(waves), atol=1e-3)
    places = np.hstack([points.placed, space.waves.answers(means)])
    squares = np.square(places[:, None] - places).sum(axis=2)
    kernel = (np.exp(-squares / 4) + np.exp(-squares)) / 2
    assert np.abs(waves[:, :-1] @ waves[:, :-1].T - kernel).mean() < 0.03


def test_thirty_labels_mend_classes_that_were_matched_wrongly_in_any_order():
    x, y = toys.blobs(600, 0)
    rows = np.arange(30)
    found, held = corrected(x, answers((y + 1) % 3), rows, y[rows])
    assert (found.argmax(1) == y).mean() > 0.95 < (held.argmax(1) == y[rows]).mean()
    again, backwards = corrected(x, answers((y + 1) % 3), rows[::-1], y[rows[::-1]])
    assert np.array_equal(again, found) and np.array_equal(backwards[::-1], held)


def test_no_label_reaches_its_own_out_of_fold_answer_even_through_a_copy():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(300, 20)), random.integers(0, 2, 300)
    rows = np.tile(np.arange(100), 2)
    found, held = corrected(x, np.full((300, 2), 0.5), rows, y[rows])
    assert (found.argmax(1) == y)[:100].mean() > 0.8 and (held.argmax(1) == y[rows]).mean() < 0.6


@pytest.mark.parametrize("which", ["one", "one class", "one corner"])
def test_labels_that_say_little_of_the_target_leave_good_answers_alone(which):
    x, y = toys.blobs(600, 0)
    corner = np.argsort(-x[:, 0])[:30]
    rows = {"one": [0], "one class": np.flatnonzero(y == 0)[:30], "one corner": corner}[which]
    labels = np.where(np.arange(len(rows)) == 1, 2, 1) if which == "one corner" else y[rows]
    found = corrected(x, answers(y), np.array(rows), labels)[0]
    assert (found.argmax(1) == y)[y > 0].mean() > 0.95


def test_the_highest_numbers_alone_are_not_taken_for_a_shift_of_all():
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 4))
    y = x[:, 0] + random.normal(size=1000)
    rows = np.argsort(y)[-30:]
    found = corrected(x, x[:, :1], rows, y[rows])[0][:, 0]
    assert np.sqrt(np.mean(np.square(found - y))) < 1.2  # The noise is 1.


def test_a_balanced_metric_finds_more_of_a_rare_class():
    random = np.random.default_rng(0)
    y = (random.random(1000) < 0.1).astype(int)
    x = random.normal(size=(1000, 4)) + 0.7 * y[:, None]
    plain, balanced = (
        corrected(x, np.tile([0.9, 0.1], (1000, 1)), np.arange(100), y[:100], metric)[0].argmax(1)
        for metric in ("accuracy", "balanced_accuracy")
    )
    assert (
        balanced[y == 1].mean() > plain[y == 1].mean() + 0.15 and (plain == y).mean() > (balanced == y).mean()
    )


def test_a_shifted_label_is_learnt_and_its_intervals_cover(amounts, tmp_path):
    x, y = toys.amounts(600, 1, shifted=True)
    y = 1.2 * y + 3000
    labels = label_file(tmp_path / "labels.csv", range(100), y[:100])
    found = train(toys.drafted("linear", amounts), labels=labels, device="cpu").predict(x[100:])
    assert np.sqrt(np.mean((found["value"] - y[100:]) ** 2)) < 600  # The noise is 480.
    assert 0.83 < ((found["low"] <= y[100:]) & (y[100:] <= found["high"])).mean() < 0.97


def test_its_config_gives_the_same_model_and_refuses_another_target(tables, tmp_path, caplog):
    places = {role: shutil.copy(tables[role], tmp_path) for role in ("source", "target")}
    target = pd.read_csv(places["target"])
    first = label_file(tmp_path / "first.csv", range(20), target["label"][:20])
    made = train(toys.drafted("linear", places), labels=first, device="cpu")
    (tmp_path / "elsewhere").mkdir()
    made.config.save(tmp_path / "elsewhere/best.yaml")
    first.unlink()
    config = Config.load(tmp_path / "elsewhere/best.yaml")
    assert train(config, device="cpu").model.weights() == made.model.weights()
    more = label_file(tmp_path / "more.csv", [19, 20], ["-1", "-1"])
    assert train(config, labels=more, device="cpu").config.labels == config.labels | {"19": "-1", "20": "-1"}
    assert train(config, source=tables["test"], device="cpu").config.labels == config.labels
    for changed, said in (
        (target[::-1], "other ids"),
        (target[:99], "other samples"),
        (target[:9], "no sample"),
    ):
        changed.to_csv(places["target"], index=False)
        with pytest.raises(InputError, match=f"target has changed.*{said}"):
            train(config, device="cpu")
    target[:99].to_csv(places["target"], index=False)
    assert list(train(config, labels=more, device="cpu").config.labels) == ["19", "20"]
    assert "Only those in" in caplog.text


def test_labelled_samples_go_to_a_refit_whose_member_never_sees_them(vectors):
    config = toys.drafted("linear", vectors)
    made = train(config, target_train=vectors["few"], device="cpu")
    assert made.config.method == "refit"
    assert made.model.reader.members.models[0].weights() == train(config, device="cpu").model.weights()
    with pytest.raises(InputError, match="needs target labels"):
        train(refit_config(config, 0, "accuracy"), device="cpu")


@pytest.mark.parametrize("kind", ["images", "joined backbones", "text"])
def test_a_refit_of_pixels_or_words_learns_swapped_classes_reopens_and_exports(kind, request, tmp_path):
    places = request.getfixturevalue("text" if kind == "text" else "images")
    if kind != "text":
        config, (x, y) = toys.drafted("dann", places, steps=60), np.load(places["target"]).values()
        truth = ((y + 1) % 3).astype(str)
    else:
        members = Member(0, 1, "tfidf", {}), Member(1, 1, "linear", {})
        config, x = replace(toys.drafted("ensemble", places), members=members), pd.read_csv(places["target"])
        truth = np.where(x["label"] == "good", "bad", "good")
    if kind == "joined backbones":
        both = [toys.write_timm_model(tmp_path / name, seed) for seed, name in enumerate("ab")]
        parts = [toys.drafted("linear", places, choices={"backbone": x, "frozen": True}).model for x in both]
        joined = ModelConfig.joining([fetch_backbone(part)[0] for part in parts])
        members = tuple(Member(n, 1, "linear", {}, backbone=x) for n, x in enumerate("ab"))
        config = replace(config, method="ensemble", model=joined, members=members)
    labels = label_file(tmp_path / "labels.csv", range(40), truth[:40])
    train(config, tmp_path / "model", labels=labels, device="cpu")
    opened = Predictor.load(tmp_path / "model", "cpu")
    least = 0.65 if kind == "joined backbones" else 0.85  # Random backbones give logistic regression 0.73.
    assert (opened.predict(x)["label"] == truth)[40:].mean() > least
    session = onnxruntime.InferenceSession(export(opened, tmp_path / "model.onnx"))  # It checks the graph.
    assert "label" in [each.name for each in session.get_outputs()]
