from pathlib import Path

import pytest
from sklearn.metrics import f1_score

from shiftune.records import Estimate, Selection
from shiftune.reporting.advice import advise, what_moved
from shiftune_models import Decision
from shiftune_models.configuration.config import DataConfig
from shiftune_models.tasks import fit_task
from shiftune_models.tasks.base import TypedLabels

APART, ALIKE = (Selection(1, 0, "helped", "", [1], auc) for auc in (0.99, 0.5))
CATCH = {"flag": ("bad",), "catch": 0.9, "threshold": 0.2, "flagged": 0.4}


@pytest.mark.parametrize(
    ("selection", "estimate", "rule", "answer"),
    [
        (APART, ("accuracy", 0.9, 0.85, 0.95, 50), None, "ship"),
        (APART, ("accuracy", 0.9, 0.85, 0.95, 0), None, "check"),
        (ALIKE, ("accuracy", 0.9, 0.85, 0.95, 0), None, "ship"),
        (APART, ("accuracy", 0.75, 0.65, 0.85, 50), None, "check"),
        (APART, ("accuracy", 0.6, 0.5, 0.7, 50), None, "stop"),
        (APART, ("rmse", 0.3, 0.2, 0.4, 50), None, "ship"),
        (APART, ("rmse", 0.9, 0.8, 1.0, 50), None, "stop"),
        (ALIKE, ("accuracy", 0.9, 0.85, 0.95, 0), Decision(**CATCH), "check"),
        (APART, ("accuracy", 0.6, 0.5, 0.7, 100), Decision(**CATCH, labels=30), "ship"),
        (APART, ("accuracy", 0.4, 0.3, 0.5, 100), Decision(**CATCH | {"flagged": 0.85}, labels=30), "check"),
        (Selection(1), ("accuracy", 0.9, 0.85, 0.95, 50), None, "check"),
        (APART, None, None, "check"),
        (Selection(), None, None, "stop"),
    ],
)
def test_whether_to_ship(selection, estimate, rule, answer):
    found = advise("a", selection, estimate and Estimate(*estimate), rule, 0.7)
    assert found.answer == answer
    assert any("pull" in command for command in found.steps[0][1:]) == (answer == "ship")


@pytest.mark.parametrize(
    ("metric", "words"), [("accuracy", "an accuracy"), ("macro_f1", "a macro-F1"), ("auroc", "an AUROC")]
)
def test_the_headline_names_the_metric(metric, words):
    assert f"if {words} of" in advise("a", APART, Estimate(metric, 0.9, 0.85, 0.95, 50), None, 0.5).headline


def test_what_a_constant_answer_reaches():
    reached = fit_task(TypedLabels([*"aabbccdd"], Path()), "source", DataConfig()).estimates.of_constant
    expected = f1_score([0] * 7 + [1] * 3, [0] * 10, average="macro")
    assert reached("macro_f1", [0.7, 0.3]) == pytest.approx(expected)
    assert reached("balanced_accuracy", [0.7, 0.2, 0.1, 0]) == pytest.approx(1 / 3)


def test_what_moved_is_named():
    assert "heat (higher)" in what_moved(0.95, [{"name": "heat", "direction": "higher"}])
    assert "hard to tell" in what_moved(0.5, [])
