"""Estimates of a pooled metric from a few labelled pictures."""

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from shiftune_models.tasks.evidence import TargetSample, Validation
from shiftune_models.tasks.segmentation.mask import Mask
from shiftune_models.tasks.segmentation.task import Segmentation

TASK = Segmentation(("ground", "crack"))
COUNT = 60


@pytest.fixture(scope="module")
def masks():
    """Return outputs and labels. The pictures differ much in how full they are, and in how hard."""
    random = np.random.default_rng(0)
    truth = random.random((COUNT, 16, 16)) < random.uniform(0.02, 0.4, (COUNT, 1, 1))
    found = truth ^ (random.random(truth.shape) < random.uniform(0.01, 0.15, (COUNT, 1, 1)))
    return [np.array([Mask.of(x) for x in each]) for each in (found, truth)]


def sample_of(labels, rows):
    return TargetSample(np.ones(COUNT), Validation("miou"), {row: labels[row] for row in rows})


def miou(outputs, labels, rows):
    found, truth = (np.ravel([x.array() for x in each[rows]]) for each in (outputs, labels))
    return jaccard_score(truth, found, average="macro")


def test_there_is_none_without_labels(masks):
    outputs, labels = masks
    assert TASK.estimates.on_target(outputs, outputs, [], sample_of(labels, [])) is None


def test_points_add_up_to_the_pooled_score_and_vary_as_the_jackknife_says(masks):
    outputs, labels = masks
    rows = np.arange(5)
    points = TASK.estimates.points(outputs, outputs, sample_of(labels, rows))
    without = [miou(outputs, labels, np.delete(rows, n)) for n in rows]
    assert points.sum() == pytest.approx(miou(outputs, labels, rows))
    assert 5 * np.var(points, ddof=1) == pytest.approx(4 * np.var(without))


@pytest.mark.parametrize(("count", "widest"), [(1, 0.8), (5, 0.3), (15, 0.15)])
def test_the_interval_holds_nine_times_in_ten_for_the_other_pictures(masks, count, widest):
    outputs, labels = masks
    score, random = TASK.metrics.reweighted("miou", outputs, labels), np.random.default_rng(1)
    held, widths = [], []
    for _ in range(100):
        rows = random.choice(COUNT, count, replace=False)
        estimate = TASK.estimates.on_target(outputs, outputs, [], sample_of(labels, rows))
        held.append(estimate.low <= score(1.0 - np.isin(np.arange(COUNT), rows)) <= estimate.high)
        widths.append(estimate.high - estimate.low)
    assert np.mean(held) >= 0.87 and np.mean(widths) < widest


def test_the_constant_answer_is_all_of_the_commonest_class(masks):
    _, labels = masks
    empty = np.array([Mask.of(np.zeros((16, 16)))] * COUNT)
    figure = TASK.estimates.of_constant(sample_of(labels, range(5)))
    assert figure == pytest.approx(miou(empty, labels, np.arange(5)))
