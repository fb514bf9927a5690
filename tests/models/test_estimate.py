"""Estimates from labels, checked by simulation against a known truth. The model's confidence is useless."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from shiftune_models.estimate import Estimate
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation
from shiftune_models.tasks.regression.task import Regression

CLASSES, NUMBERS = Classification(("a", "b", "c")), Regression(50.0, 10.0, (50.0,), 0.0, 100.0)
ROWS, SHARES = 1500, np.array([0.6, 0.3, 0.1])
REFERENCES = {
    "accuracy": lambda y, found, w: metrics.accuracy_score(y, found.argmax(1), sample_weight=w),
    "balanced_accuracy": lambda y, found, w: metrics.balanced_accuracy_score(
        y, found.argmax(1), sample_weight=w
    ),
    "macro_f1": lambda y, found, w: metrics.f1_score(y, found.argmax(1), average="macro", sample_weight=w),
    "auroc": lambda y, found, w: metrics.roc_auc_score(y, found, multi_class="ovr", sample_weight=w),
}


def classifier(skill, random):
    truth = random.choice(3, ROWS, p=SHARES)
    powers = np.exp(4 * (skill * np.eye(3)[truth] + random.normal(size=(ROWS, 3))))
    return powers / powers.sum(axis=1, keepdims=True), truth


def estimate(task, metric, outputs, truth, rows):
    labels = {row: truth[row] for row in rows}
    sample = TargetSample(np.ones(ROWS), Validation(metric), labels, source_shares=SHARES)
    finalists = [Candidate(0, 0, lambda: outputs)]
    return task.estimates.on_target(outputs, task.outputs.predict(outputs), finalists, sample)


@pytest.mark.parametrize("metric", REFERENCES)
def test_points_sum_to_the_weighted_metric(metric):
    random = np.random.default_rng(0)
    (outputs, truth), weights = classifier(1, random), random.dirichlet(np.ones(ROWS))
    sample = TargetSample(np.ones(ROWS), Validation(metric), dict(enumerate(truth)), stands_for=weights)
    points = CLASSES.estimates.points(outputs, outputs.argmax(1), sample)
    assert points.sum() == pytest.approx(REFERENCES[metric](truth, outputs, weights))


@pytest.mark.parametrize("count", [30, 100])
@pytest.mark.parametrize("skill", [-1, 1.5])
@pytest.mark.parametrize("metric", REFERENCES)
def test_the_interval_holds_however_wrong_a_confident_model_is(metric, skill, count):
    random = np.random.default_rng(0)
    outputs, truth = classifier(skill, random)
    true = REFERENCES[metric](truth, outputs, None)
    found = [estimate(CLASSES, metric, outputs, truth, random.permutation(ROWS)[:count]) for _ in range(100)]
    assert np.mean([x.low <= true <= x.high for x in found]) >= 0.87
    assert np.mean([x.value for x in found]) == pytest.approx(true, abs=1.5 / count)
    assert (found[0].metric, found[0].labels) == (metric, count)


def test_labels_narrow_it_down_to_the_truth():
    outputs, truth = classifier(1, np.random.default_rng(0))
    found = [estimate(CLASSES, "accuracy", outputs, truth, range(count)) for count in (10, 30, 300, ROWS)]
    widths = [x.high - x.low for x in found]
    assert widths == sorted(widths, reverse=True) and widths[1] < 0.32 and widths[-1] < 0.06
    assert found[-1].value == pytest.approx((outputs.argmax(1) == truth).mean(), abs=1e-3)
    assert "from 30 labels" in str(found[1])


def test_a_class_without_a_label_leaves_balanced_accuracy_open():
    truth = np.arange(ROWS) % 3
    outputs = np.eye(3)[truth % 2]
    found = estimate(CLASSES, "balanced_accuracy", outputs, truth, np.flatnonzero(truth < 2)[:100])
    assert found.low < 0.8 < found.value


def test_labels_of_doubtful_rows_are_corrected_by_what_the_doubt_shows():
    random = np.random.default_rng(0)
    outputs, truth = classifier(1.5, random)
    is_right, odds = outputs.argmax(1) == truth, 1.05 - outputs.max(1)
    draws = [random.choice(ROWS, 100, False, odds / odds.sum()) for _ in range(30)]
    plain = np.mean([is_right[rows].mean() for rows in draws]) - is_right.mean()
    found = np.mean([estimate(CLASSES, "accuracy", outputs, truth, x).value for x in draws]) - is_right.mean()
    assert plain < -0.08 and abs(found) < 0.03


@pytest.mark.parametrize(("metric", "power"), [("skill", 2), ("mae", 1)])
@pytest.mark.parametrize("freedom", [4, 100])
@pytest.mark.parametrize("scale", [0.1, 8])
def test_the_interval_of_an_error_holds_with_heavy_tails(metric, power, freedom, scale):
    random, outputs = np.random.default_rng(0), np.column_stack([np.zeros(ROWS), np.ones(ROWS)])
    truth = scale * random.standard_t(freedom, ROWS)
    true = 10 * np.mean(np.abs(truth) ** power) ** (1 / power)
    found = [estimate(NUMBERS, metric, outputs, truth, random.permutation(ROWS)[:30]) for _ in range(150)]
    assert np.mean([x.low <= true <= x.high for x in found]) >= 0.87
    assert np.median([x.high / x.low for x in found]) < 2.8
    assert found[0].metric == ("rmse" if power == 2 else "mae")


@pytest.mark.parametrize("count", [30, 100])
def test_the_interval_holds_for_the_best_of_many_on_validation_labels(count):
    """Forty trials are all right 70% of the time, and share some of their luck."""
    random = np.random.default_rng(0)
    luck = 0.8 * random.normal(size=(300, 1, count)) + 0.6 * random.normal(size=(300, 40, count))
    scores = (luck < stats.norm.ppf(0.7)).mean(axis=2).max(axis=1)
    found = [CLASSES.estimates.from_validation(score, Validation("accuracy", count)) for score in scores]
    assert np.mean([x.low <= 0.7 <= x.high for x in found]) >= 0.87
    assert np.mean([x.value for x in found]) - 0.7 < (scores.mean() - 0.7) / 2


@pytest.mark.parametrize("metric", REFERENCES)
def test_what_a_constant_answer_reaches(metric):
    truth = np.repeat([0, 1, 2], [900, 450, 150])
    sample = TargetSample(np.ones(ROWS), Validation(metric), source_shares=SHARES)
    expected = REFERENCES[metric](truth, np.eye(3)[0 * truth], None)
    assert CLASSES.estimates.of_constant(sample) == pytest.approx(expected)


def test_labels_show_what_a_constant_answer_reaches_on_the_target():
    sample = TargetSample(
        np.ones(ROWS), Validation("accuracy"), dict.fromkeys(range(98), 2), None, {}, SHARES
    )
    assert CLASSES.estimates.of_constant(sample) == pytest.approx(0.982)
    values = np.random.default_rng(0).normal(5, 0.2, 50)
    sample = TargetSample(np.ones(ROWS), Validation("skill"), dict(enumerate(values)))
    assert NUMBERS.estimates.of_constant(sample) == pytest.approx(10 * values.std(ddof=1))


def test_a_large_error_is_written_out():
    assert Estimate("rmse", 526.1, 0.2134, 1304.0, 0).briefly() == "RMSE 526 (0.213 to 1,300)"
