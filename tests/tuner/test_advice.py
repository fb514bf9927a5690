import pytest

from shiftune.records import Estimate, Selection
from shiftune.reporting.advice import advise, trivial_figure, what_moved
from shiftune_models import Decision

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
        (Selection(), None, None, "stop"),
    ],
)
def test_whether_to_ship(selection, estimate, rule, answer):
    found = advise("a", selection, estimate and Estimate(*estimate), 0.7, rule)
    assert found.answer == answer
    assert any("pull" in command for command in found.steps[0].commands) == (answer == "ship")


def test_what_a_constant_answer_reaches():
    from sklearn.metrics import f1_score

    assert trivial_figure("macro_f1", [0.7, 0.3], 1) == pytest.approx(
        f1_score([0] * 7 + [1] * 3, [0] * 10, average="macro")
    )
    assert trivial_figure("balanced_accuracy", [0.7, 0.2, 0.1, 0], 1) == pytest.approx(1 / 3)


def test_what_moved_is_named():
    assert "heat (higher)" in what_moved(0.95, [{"name": "heat", "direction": "higher"}])
    assert "hard to tell" in what_moved(0.5, [])
