"""The mathematics of multi-label classification, against scikit-learn."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from scipy.stats import wasserstein_distance
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from label_toys import NAMES, faults, write_faults
from shiftune_models import Predictor, evaluate, export, train
from shiftune_models.errors import InputError
from shiftune_models.tasks.evidence import TargetSample, Validation
from shiftune_models.tasks.multilabel.metrics import average_precisions, f1_scores
from shiftune_models.tasks.multilabel.selector import spread_gap, ties_gap
from shiftune_models.tasks.multilabel.task import task_of_flags
from shiftune_models.training.simple.flags import fit_logistic, likeliest
from toys import drafted

RANDOM = np.random.default_rng(0)
FLAGS = faults(200, 0)[1]
TASK = task_of_flags(FLAGS, NAMES)
OUTPUTS = expit(2 * FLAGS - 2 + RANDOM.normal(size=FLAGS.shape)).round(1).astype(np.float32)  # with ties
WEIGHTS = RANDOM.exponential(size=len(FLAGS))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_its_figures_are_scikit_learns(weights):
    report, answers = TASK.metrics.report(OUTPUTS, FLAGS, weights=weights), TASK.outputs.predict(OUTPUTS)
    precisions = metrics.average_precision_score(FLAGS, OUTPUTS, average=None, sample_weight=weights)
    others = metrics.precision_recall_fscore_support(FLAGS, answers, sample_weight=weights)
    for key, values in zip(
        ("ap", "precision", "recall", "f1", "support"), (precisions, *others), strict=True
    ):
        assert [report["per_class"][name][key] for name in NAMES] == pytest.approx(values)
    for key, values in (("macro_ap", precisions), ("macro_f1", others[2])):
        assert report[key] == TASK.metrics.score(key, OUTPUTS, FLAGS, weights) == pytest.approx(values.mean())
        assert report["intervals"][key][0] < report[key] < report["intervals"][key][1]


def test_a_label_that_does_not_occur_has_no_precision_and_counts_only_if_it_is_answered():
    truth = FLAGS * [1, 1, 0]
    for outputs, counted in ((OUTPUTS, 3), (OUTPUTS * [1, 1, 0], 2)):
        report = TASK.metrics.report(outputs, truth)
        assert report["per_class"][NAMES[2]]["ap"] is None
        assert report["macro_ap"] == pytest.approx(
            metrics.average_precision_score(truth[:, :2], outputs[:, :2])
        )
        answers = TASK.outputs.predict(outputs)
        expected = metrics.f1_score(truth[:, :counted], answers[:, :counted], average="macro")
        assert report["macro_f1"] == pytest.approx(expected)


@pytest.mark.parametrize(("figures", "given"), [(average_precisions, OUTPUTS), (f1_scores, OUTPUTS > 0.3)])
def test_a_samples_effect_is_the_slope_along_its_weight(figures, given):
    found = figures(given, FLAGS, WEIGHTS)
    nudged = [figures(given, FLAGS, WEIGHTS * (1 + 1e-6 * row)).mean for row in np.eye(20, len(FLAGS))]
    assert (np.array(nudged) - found.mean) / 1e-6 == pytest.approx(found.effects[:20], abs=1e-7)


@pytest.mark.parametrize("metric", TASK.metrics.names)
def test_an_estimate_from_thirty_labels_is_neither_flattering_nor_too_sure(metric):
    random = np.random.default_rng(1)
    truth = (random.random((3000, 6)) < np.geomspace(0.4, 0.05, 6)).astype(np.uint8)
    task = task_of_flags(truth, "abcdef")
    outputs = expit(1.5 * truth - 2 + random.normal(size=truth.shape))
    true, answers = task.metrics.score(metric, outputs, truth), task.outputs.predict(outputs)
    found = []
    for _ in range(100):
        labels = {row: truth[row] for row in random.choice(3000, 30, replace=False)}
        sample = TargetSample(np.ones(3000), Validation(metric), labels)
        found.append(task.estimates.measured(task.estimates.points(outputs, answers, sample), sample))
    assert np.mean([each.low <= true <= each.high for each in found]) >= 0.85
    assert np.mean([each.value for each in found]) == pytest.approx(true, abs=0.04)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_logistic_regressions_that_are_fitted_together_are_scikit_learns(form):
    seen = faults(200, 0)[0].to_numpy()
    coefficients, intercepts = fit_logistic(form(seen), FLAGS, WEIGHTS, 5.0)
    for label in range(len(NAMES)):
        alone = LogisticRegression(C=1 / 5, tol=1e-8).fit(seen, FLAGS[:, label], WEIGHTS)
        found = expit(seen @ coefficients + intercepts)[:, label]
        assert found == pytest.approx(alone.predict_proba(seen)[:, 1], abs=0.005)


def test_guesses_set_each_flag_as_often_as_its_probabilities_expect():
    chances = np.array([[0.3, 0.9], [0.4, 0.2], [0.2, 0.8], [0.1, 0.1]])
    assert likeliest(chances, chances).tolist() == [[0, 1], [1, 0], [0, 1], [0, 0]]


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    return write_faults(tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("linear", {"pseudo_labels": True}),
        ("propagation", {}),
        ("trees", {"rounds": 30}),
        ("forest", {"trees": 10, "pseudo_labels": True}),
    ],
)
def test_a_simple_learner_adapts_and_gives_the_same_answers_stored_and_exported(
    method, params, places, tmp_path
):
    model = train(drafted(method, places, **params), tmp_path / "model")
    plain = train(replace(model.config, params=model.config.params | {"view": "plain"}))
    assert evaluate(model, places["test"]).macro_f1 > max(evaluate(plain, places["test"]).macro_f1 + 0.1, 0.7)

    found = model.probabilities(places["target"])
    assert np.array_equal(Predictor.load(tmp_path / "model").probabilities(places["target"]), found)
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    table = faults(300, 1, shifted=True)[0]
    probabilities, labels = session.run(["probabilities", "labels"], {x: table[x].to_numpy() for x in table})
    assert probabilities == pytest.approx(found, abs=1e-4)
    assert np.mean(labels == model.task.outputs.predict(found)) > 0.998


@pytest.mark.parametrize("method", ["centroid", "discriminant", "mcc", "cdan"])
def test_what_needs_one_class_a_sample_is_refused(method, places):
    with pytest.raises(InputError, match="cannot do multilabel"):
        train(drafted(method, places))


def test_the_scores_gaps_are_wassersteins_distance_and_that_of_correlations():
    source = RANDOM.normal(size=(4000, 3))
    target = source @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]] + [0, 0, 2]
    distances = [wasserstein_distance(a, b) / a.std() for a, b in zip(source.T, target.T, strict=True)]
    assert spread_gap(source, target) == pytest.approx(np.mean(distances), abs=0.01)
    assert ties_gap(source, target) == pytest.approx(
        np.abs(np.corrcoef(source.T) - np.corrcoef(target.T)).sum() / 6
    )
