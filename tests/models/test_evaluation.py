"""`evaluate`'s figures against scikit-learn's, and their intervals against simulation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics

from shiftune_models import evaluate
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.regression.task import Regression


def drawn(count, classes, seed):
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count, p=softmax(np.linspace(0, 1.5, classes)))
    logits = (1.5 * np.eye(classes)[labels] + random.normal(size=(count, classes))).round(1)  # with ties
    return softmax(logits, axis=1), labels


def task_of(classes):
    return Classification(tuple("abcd"[:classes]))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_figures_are_scikit_learns(classes):
    found, labels = drawn(300, classes, 0)
    ours, answers = task_of(classes).metrics.report(found, labels), found.argmax(1)
    assert ours["confusion"] == metrics.confusion_matrix(labels, answers).tolist()
    assert ours["macro_f1"] == pytest.approx(metrics.f1_score(labels, answers, average="macro"))
    assert ours["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, answers))
    area = metrics.roc_auc_score(labels, found[:, 1] if classes == 2 else found, multi_class="ovr")
    assert ours["auroc"] == pytest.approx(area, abs=1e-3)
    theirs = np.array(metrics.precision_recall_fscore_support(labels, answers)).T
    keys = ("precision", "recall", "f1", "support")
    assert np.allclose([[own[key] for key in keys] for own in ours["per_class"].values()], theirs)
    wilson = binomtest(int((answers == labels).sum()), 300).proportion_ci(0.9, "wilson")
    assert ours["intervals"]["accuracy"] == pytest.approx(list(wilson))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_intervals_hold_the_truth_nine_times_in_ten(classes):
    task = task_of(classes)
    truth = task.metrics.report(*drawn(200_000, classes, 0))
    runs = [task.metrics.report(*drawn(150, classes, seed))["intervals"] for seed in range(1, 401)]
    for name in runs[0]:
        assert 0.85 < np.mean([x[name][0] <= truth[name] <= x[name][1] for x in runs]) < 0.95, name


def test_a_regressions_intervals_hold_the_truth():
    task, random, runs = Regression(0, 2, (0,), -9, 9), np.random.default_rng(0), []
    for _ in range(100):
        labels = random.normal(size=200)
        found = np.column_stack([labels + random.normal(0, 0.5, 200), np.full(200, 0.5)])
        runs.append(task.metrics.report(found, labels)["intervals"])
    for name, truth in {"rmse": 1, "mae": (2 / np.pi) ** 0.5, "r2": 0.75, "coverage": 0.6827}.items():
        assert 0.8 < np.mean([x[name][0] <= truth <= x[name][1] for x in runs]) < 0.98, name


def test_a_perfect_figure_on_few_samples_is_not_certain():
    found = task_of(2).metrics.report(np.eye(2)[[0, 0, 1, 1]], np.array([0, 0, 1, 1]))
    assert all(low < 0.7 and high == 1 for low, high in found["intervals"].values())


def test_a_class_that_is_absent_or_new_has_only_the_figures_that_exist(table_model, tables):
    rows = pd.read_csv(tables["test"]).query("label == '=bad'")
    result = evaluate(table_model, rows)
    assert (result.auroc, result.per_class["-1"]["recall"]) == (None, None)
    result = evaluate(table_model, rows.assign(label=["<new>"] * 10 + ["=bad"] * 140))
    assert (result.per_class["<new>"]["recall"], result.per_class["<new>"]["precision"]) == (0, None)
    assert result.confusion_frame().loc["<new>"].sum() == 10
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["samples"] == 150
    assert "<new>" in str(result) and "&lt;new&gt;" in result._repr_html_()
