"""Simple learners, their views, temperatures and ensembles."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid, kneighbors_graph
from sklearn.preprocessing import StandardScaler

import toys
from shiftune_models import Estimate, InputError, Predictor, export, train
from shiftune_models.configuration.config import Config, Member
from shiftune_models.methods.simple import VIEWS
from shiftune_models.tasks.classification.calibration import Temperature
from shiftune_models.training.simple.guesses import most_confident, neighbour_graph, propagate
from shiftune_models.training.simple.heads import Rows, fit_centroids, fit_discriminant, fit_gaussians
from shiftune_models.training.simple.views import Viewer

SIMPLE = ("linear", "trees", "centroid", "propagation", "discriminant", "forest")


def two_classes(count, seed, share=0.5, offset=0.0):
    random = np.random.default_rng(seed)
    labels = (random.random(count) < share).astype(int)
    return (random.normal(offset, 1, (count, 4)) + np.outer(labels, [3, 3, 0, 0])).astype(np.float32), labels


def accuracy(tmp_path, source, target, method="linear", **params):
    data = {
        "source": toys.save(tmp_path / "s.npz", *source),
        "target": toys.save(tmp_path / "t.npz", target[0]),
    }
    found = train(toys.config_for(method, data, **params), device="cpu").probabilities(data["target"])
    return (found.argmax(axis=1) == target[1]).mean()


@pytest.mark.parametrize("method", SIMPLE)
def test_standardising_undoes_a_sensors_offset(tmp_path, method):
    domains = two_classes(400, 0), two_classes(400, 1, offset=4)
    if method != "discriminant":  # which learns the offset from its guesses
        assert accuracy(tmp_path, *domains, method, view="plain") < 0.6
    assert accuracy(tmp_path, *domains, method, view="standardised") > 0.94


def test_rebalancing_does_not_take_other_class_shares_for_an_offset(tmp_path):
    domains = two_classes(600, 0), two_classes(600, 1, share=0.05)
    assert accuracy(tmp_path, *domains, view="standardised") < 0.8
    assert accuracy(tmp_path, *domains, view="rebalanced") > 0.96


def test_the_invariant_view_drops_a_column_that_only_tells_the_domains_apart(tmp_path):
    (x, y), (moved, truth) = two_classes(400, 0), two_classes(400, 1)
    x[:, 3], moved[:, 3] = 10 * y + 0.1 * x[:, 3], 50 + moved[:, 3]
    assert accuracy(tmp_path, (x, y), (moved, truth), view="plain") < 0.6
    assert accuracy(tmp_path, (x, y), (moved, truth), view="invariant") > 0.94


def test_coral_is_the_formula_of_its_paper_and_leaves_flags_alone():
    random = np.random.default_rng(0)
    source, target = (random.normal(size=(300, 3)) @ random.normal(size=(3, 3)) + n for n in (0, 5))
    flags = random.integers(0, 2, (300, 1))
    viewer = Viewer(np.hstack([source, flags]), np.hstack([target, 0 * flags + 1]), are_features=False)
    ours, theirs = (StandardScaler().fit_transform(x) for x in (source, target))
    whiten, colour = (scipy.linalg.sqrtm(np.cov(x.T) + np.eye(3)) for x in (theirs, ours))
    seen = viewer.coral()(viewer.target)
    assert np.allclose(seen[:, :3], theirs @ np.linalg.inv(whiten) @ colour, atol=1e-4)
    assert (seen[:, 3] == 1).all()


def test_importance_weights_favour_the_source_rows_that_are_like_the_target():
    source, target = two_classes(400, 0)[0], two_classes(400, 1, offset=1)[0]
    weights = Viewer(source, target, are_features=False).importance_weights()
    assert (
        weights.mean() == pytest.approx(1) and scipy.stats.spearmanr(weights, source[:, 2:].sum(1))[0] > 0.7
    )


def test_the_plain_linear_model_is_scikit_learns(vectors, tmp_path):
    learner = toys.trained(toys.config_for("linear", vectors, view="plain"), tmp_path)
    source, x = learner.prepared.domains.source, np.load(vectors["test"])["x"]
    samples = learner.open_array(source.digest)[source.training_rows]
    scaler = StandardScaler().fit(samples)
    plain = LogisticRegression().fit(scaler.transform(samples), source.labels[source.training_rows])
    assert np.allclose(learner.model.infer(x).outputs, plain.predict_proba(scaler.transform(x)), atol=0.01)


def test_centroids_and_propagation_match_independent_calculations():
    x, y = two_classes(60, 0)
    found = fit_centroids(Rows(x, y, np.ones(60)), 3).logits(x).argmax(axis=1)
    assert np.array_equal(found, NearestCentroid().fit(x, y).predict(x))
    graph = kneighbors_graph(x, 5).toarray()
    graph += graph.T
    spread = np.linalg.solve(np.eye(60) - 0.8 * graph / np.sqrt(np.outer(*[graph.sum(1)] * 2)), np.eye(2)[y])
    assert np.allclose(
        propagate(neighbour_graph(x, 5), np.eye(2)[y]), spread / spread.sum(1, keepdims=True), atol=0.02
    )
    assert most_confident(np.array([[0.9, 0.1], [0.8, 0.2], [0.4, 0.6]]), 0.5).tolist() == [0, 2]


def test_a_discriminant_of_two_classes_is_fishers_with_equal_priors():
    x, y = two_classes(200, 0, share=0.2)
    x = x @ np.random.default_rng(0).normal(size=(4, 4))
    logits = fit_discriminant(Rows(x, y, np.ones(200)), 3, 1e-9).logits(x)
    fisher = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y)
    ratios = (logits[:, 1] - logits[:, 0]) / (fisher.decision_function(x) - np.log(y.mean() / (1 - y.mean())))
    assert ratios.min() > 0 and np.allclose(ratios, ratios[0], rtol=1e-4)
    assert (logits.argmax(axis=1) < 2).all()  # the third class has no row


def test_gaussians_are_scikit_learns_discriminant_at_a_quarter_of_its_logits():
    x, y = two_classes(200, 0, share=0.2)
    logits = fit_gaussians(Rows(x, y, np.ones(200)), 3, 1e-9).logits(x)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).decision_function(x)
    assert np.allclose(logits[:, 1] - logits[:, 0], expected / 4, atol=1e-4)
    assert (logits.argmax(axis=1) < 2).all()  # the third class has no row


@pytest.mark.parametrize("width", [8, 600])
def test_a_student_finds_the_columns_that_part_the_classes_only_in_the_target(tmp_path, width):
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    source, target = (random.normal(0, 1, (600, 8)) for _ in range(2))
    source[:, 0] += 3 * (labels - 0.5)
    target += 2.5 * (labels[:, None] - 0.5)
    mixing = np.repeat(np.eye(8), width // 8, axis=1)
    data = {
        "source": toys.save(tmp_path / "s.npz", (source @ mixing).astype(np.float32), labels),
        "target": toys.save(tmp_path / "t.npz", (target @ mixing).astype(np.float32)),
    }

    def errors(student):
        config = toys.config_for("ensemble", data, student=student)
        model = train(replace(config, members=(Member(0, 1, "linear", {"view": "plain"}),)), device="cpu")
        return (model.probabilities(data["target"]).argmax(axis=1) != labels).sum()

    assert errors(0.8) < errors(0.0) / 2


@pytest.mark.parametrize("width", [8, 600])
def test_a_discriminant_learns_to_ignore_what_varies_only_in_the_target(tmp_path, width):
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    source, target = (random.normal(0, 1, (600, 8)) for _ in range(2))
    source[:, :2] += np.outer(2 * labels - 1, [3, 3])
    target[:, :2] += np.outer(2 * labels - 1, [3, 3]) + np.outer(random.normal(0, 7, 600), [1, 0])
    mixing = random.normal(size=(8, width))
    domains = [((x @ mixing).astype(np.float32), labels) for x in (source, target)]
    linear, ours = (accuracy(tmp_path, *domains, name, view="plain") for name in ("linear", "discriminant"))
    assert ours > linear + 0.05


def answers_agree(config, test, folder):
    """Trained, reopened, alone and in ONNX."""
    made, frame = train(config, folder / "model", device="cpu"), pd.read_csv(test)
    opened, whole = Predictor.load(folder / "model", "cpu"), made.probabilities(test)
    assert np.array_equal(opened.probabilities(test), whole)
    assert np.allclose(opened.probabilities(frame[3:4]), whole[3:4], atol=1e-6)
    session = onnxruntime.InferenceSession(export(opened, folder / "model.onnx"))
    feed = {
        x.name: frame[x.name].fillna("").to_numpy(object)
        if "string" in x.type
        else frame[x.name].to_numpy(float)
        for x in session.get_inputs()
    }
    assert np.allclose(session.run(["probabilities"], feed)[0], whole, atol=1e-4)
    return whole


@pytest.mark.parametrize(("method", "view"), [*zip(SIMPLE * 2, VIEWS.options, strict=False)])
def test_a_tables_model_gives_one_answer_wherever_it_runs(tables, tmp_path, method, view):
    config = replace(toys.config_for(method, tables, view=view), temperature=2.0)
    warm = answers_agree(config, tables["test"], tmp_path)
    plain = train(replace(config, temperature=1.0), device="cpu").probabilities(tables["test"])
    assert np.allclose(warm, np.sqrt(plain) / np.sqrt(plain).sum(1, keepdims=True), atol=1e-5)


def test_an_ensemble_is_the_weighted_mean_of_its_members_and_survives_a_config_file(tables, tmp_path):
    members = Member(0, 3, "dann", {}, 1, 0.5, 2.0), Member(1, 1, "trees", {}), Member(2, 4, "linear", {})
    replace(toys.config_for("ensemble", tables), members=members).save(tmp_path / "config.yaml")
    config = Config.load(tmp_path / "config.yaml")
    alone = [train(config.of(x), device="cpu").probabilities(tables["test"]) for x in members]
    assert np.allclose(
        answers_agree(config, tables["test"], tmp_path), np.average(alone, 0, [3, 1, 4]), atol=1e-6
    )
    assert config.stretched(100).of(members[0]).train.selected_step == 50


def test_an_ensembles_student_takes_its_share_and_ships_with_it(tables, tmp_path):
    members = Member(0, 3, "forest", {"trees": 10}), Member(1, 1, "linear", {})
    configs = [
        replace(toys.config_for("ensemble", tables, student=x), members=members) for x in (0.0, 0.2, 0.4)
    ]
    none, some = (train(config, device="cpu").probabilities(tables["test"]) for config in configs[:2])
    more = answers_agree(configs[2], tables["test"], tmp_path)
    assert not np.allclose(none, more, atol=0.01) and np.allclose(some, (none + more) / 2, atol=1e-6)


def test_pixels_and_an_ensemble_without_members_are_refused(images, vectors):
    with pytest.raises(InputError, match="reads vectors, and not images"):
        train(toys.config_for("trees", images))
    with pytest.raises(InputError, match="made by a search"):
        train(toys.config_for("ensemble", vectors))


def test_a_temperature_undoes_overconfidence_and_never_adds_to_it():
    random = np.random.default_rng(0)
    truth = scipy.special.softmax(random.normal(size=(5000, 3)), axis=1)
    labels, weights = (truth.cumsum(1) < random.random((5000, 1))).sum(1), np.ones(5000)
    fit_temperature, tempered = Temperature().fit, Temperature().apply
    assert fit_temperature(tempered(truth, 1 / 4), labels, weights) == pytest.approx(4, rel=0.15)
    assert fit_temperature(tempered(truth, 4), labels, weights) == 1
    temperature = Temperature().refit(truth, None, Estimate("accuracy", 0.45, 0.4, 0.5, 0))
    assert tempered(truth, temperature).max(1).mean() == pytest.approx(0.45, abs=0.01)


@pytest.mark.parametrize("method", ["linear", "source_only"])
def test_labels_by_id_are_trained_on(tmp_path, method):
    (x, y), (moved, truth) = two_classes(200, 0), two_classes(200, 1, offset=4)
    data = {"source": toys.save(tmp_path / "s.npz", x, y), "target": toys.save(tmp_path / "t.npz", moved)}
    config = toys.config_for(method, data, steps=300, **({"view": "plain"} if method == "linear" else {}))
    pd.DataFrame({"id": range(60), "label": truth[:60]}).to_csv(tmp_path / "labels.csv", index=False)
    before, after = (
        (train(config, device="cpu", labels=given).probabilities(moved).argmax(1) == truth)[60:].mean()
        for given in (None, tmp_path / "labels.csv")
    )
    assert after > before + 0.2


@pytest.mark.parametrize("values", [(1e6, 1e6), (20230101, 20230201), (0, 1e6)])
def test_a_column_of_one_or_two_large_values_does_no_harm(tmp_path, values):
    domains = [
        (np.column_stack([x, np.resize(values, 400)]), y) for x, y in map(two_classes, (400, 400), (0, 1))
    ]
    assert accuracy(tmp_path, *domains) > 0.95
