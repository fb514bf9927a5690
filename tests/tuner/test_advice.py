from dataclasses import replace

import pytest

from shiftune.records import Estimate, Selection, Trial, TrialRecord
from shiftune.reporting.advice import advise, audit_warning, heeding_audit, what_moved
from shiftune.selection.choice import Constant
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
        (APART, None, None, "check"),
        (Selection(), None, None, "stop"),
    ],
)
def test_whether_to_ship(selection, estimate, rule, answer):
    found = advise("a", selection, estimate and Estimate(*estimate), rule, Constant(0.7))
    assert found.answer == answer
    assert any("pull" in command for command in found.steps[0][1:]) == (answer == "ship")


@pytest.mark.parametrize(
    ("metric", "words"), [("accuracy", "an accuracy"), ("macro_f1", "a macro-F1"), ("auroc", "an AUROC")]
)
def test_the_headline_names_the_metric(metric, words):
    assert (
        f"if {words} of"
        in advise("a", APART, Estimate(metric, 0.9, 0.85, 0.95, 50), None, Constant(0.5)).headline
    )


def test_it_asks_for_as_many_labels_as_would_settle_the_open_question():
    found = advise(
        "a", APART, Estimate("accuracy", 0.75, 0.66, 0.85, 30), None, Constant(0.7), unlabelled=500
    )
    assert "About 70 more labels" in found.reason and "--count 70" in found.steps[0][1]
    found = advise("a", APART, Estimate("accuracy", 0.75, 0.5, 0.96, 0), None, Constant(0.7), unlabelled=500)
    assert found.reason.endswith("may do no better.") and "--count 30" in found.steps[0][1]
    unsure = replace(APART, verdict="unsure", wanted=40)
    assert (
        "About 40 more labels"
        in advise("a", unsure, Estimate("mae", 1, 0.8, 1.4, 30), None, Constant(3)).reason
    )


@pytest.mark.parametrize("labels", [0, 50])
def test_the_sources_deviation_does_not_condemn_a_regression_on_a_target_that_differs(labels):
    def advice(selection, *constant):
        return advise("a", selection, Estimate("rmse", 130, 90, 180, labels), None, Constant(*constant))

    assert advice(APART, 119, False).headline.startswith("Check")
    assert "119" not in advice(APART, 119, False).reason
    assert advice(ALIKE, 119).headline.startswith("Do not ship")
    assert advice(APART, 500, False).reason.endswith("about 500 on the source.") == bool(labels)


def test_an_audit_warns_only_where_it_contradicts():
    def warning(metric, ours, theirs=None):
        winner, rival = (TrialRecord.of(Trial(0, False, "dann", {}), {metric: x}) for x in (ours, theirs))
        return audit_warning(Estimate("rmse", 58, 40, 80, 0), winner, theirs and rival)

    assert "RMSE is 96, which is worse" in warning("rmse", 96) and "better" in warning("rmse", 20)
    assert "the baseline does better" in warning("rmse", 60, 50)
    assert warning("rmse", 60, 70) == warning("rmse", 80.01) == warning("r2", 0.1) == ""


def test_what_moved_is_named():
    changes = [{"name": "heat", "direction": "higher", "size": 0.9}]
    assert "heat (higher)" in what_moved(0.95, changes)
    assert "column 0 (higher)" in what_moved(0.95, [changes[0] | {"name": "0"}])
    assert "hard to tell" in what_moved(0.5, []) and "hard to tell" not in what_moved(0.5, changes)


@pytest.mark.parametrize(
    ("audited", "words"), [(96, "only if the audited RMSE of 96"), (20, "an RMSE of 80")]
)
def test_the_page_does_not_promise_a_figure_that_the_audit_falls_short_of(audited, words):
    estimate, winner = (
        Estimate("rmse", 58, 40, 80, 0),
        TrialRecord.of(Trial(0, False, "dann", {}), {"rmse": audited}),
    )
    found = heeding_audit(advise("a", ALIKE, estimate, None, Constant(200)), estimate, winner)
    assert words in found.headline and (found.answer == "ship") == (audited == 20)


@pytest.mark.parametrize(
    ("audited", "words"), [(0.93, "only if the audited accuracy of 93"), (0.14, "Do not ship yet")]
)
def test_the_page_does_not_doubt_a_model_whose_audit_beats_the_constant(audited, words):
    estimate = Estimate("accuracy", 0.79, 0.14, 0.98, 0)
    winner = TrialRecord.of(Trial(0, False, "dann", {}), {"accuracy": audited})
    found = heeding_audit(advise("a", ALIKE, estimate, None, Constant(0.15)), estimate, winner)
    assert words in found.headline and ("may do no better" in found.reason) == (audited == 0.14)


def test_a_functions_advice_names_only_what_its_search_allows():
    def words(value, is_function):
        estimate = Estimate("accuracy", value, value - 0.05, value + 0.05, 50)
        return str(advise("a", APART, estimate, None, Constant(0.7), is_function=is_function).steps)

    assert "--reference" in words(0.9, True) and "--reference" not in words(0.9, False)
    assert "your function" in words(0.6, True) and "target_train" not in words(0.6, True)
