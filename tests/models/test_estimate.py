import numpy as np
import pytest
import scipy

from shiftune_models.tasks.classification.estimates import estimate_accuracy
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.evidence import Validation


def task(seed):
    """Each prediction's stated chance, and whether it is right. The model is sure of itself by chance."""
    random = np.random.default_rng(seed)
    odds = random.normal(1.2, 1.3, 1500)
    right = random.random(1500) < scipy.special.expit(odds + random.normal(0, 0.7))
    return scipy.special.expit(odds), right.astype(float), random


@pytest.mark.parametrize(("count", "least_certain"), [(0, False), (30, False), (100, False), (100, True)])
def test_the_interval_covers_the_truth_even_where_labels_are_no_random_sample(count, least_certain):
    covered = []
    for seed in range(60):
        chances, right, random = task(seed)
        odds = 1 - chances if least_certain else np.ones(1500)
        rows = random.choice(1500, count, replace=False, p=odds / odds.sum())
        found = estimate_accuracy(chances, {row: right[row] for row in rows}, 1.0)
        covered.append(found.low <= right.mean() <= found.high)
    assert np.mean(covered) >= 0.8 and found.labels == count


def test_labels_narrow_it_down_to_the_truth():
    chances, right, _ = task(0)
    found = [estimate_accuracy(chances, dict(enumerate(right[:count])), 1.0) for count in (0, 30, 300, 1500)]
    widths = [x.high - x.low for x in found]
    assert widths == sorted(widths, reverse=True) and widths[0] > 0.2 and widths[-1] < 0.04
    assert found[-1].value == pytest.approx(right.mean(), abs=1e-4)
    assert "no target label" in str(found[0]) and "from 30 labels" in str(found[1])


def test_validation_labels_give_wilsons_interval():
    found = Classification(("a", "b")).estimates.from_validation(0.8, Validation("accuracy", 50))
    expected = scipy.stats.binomtest(40, 50)
    assert (found.low, found.high) == pytest.approx(expected.proportion_ci(0.9, "wilson"), abs=1e-4)


def test_a_row_counts_as_often_as_it_occurs_and_a_label_settles_one_copy():
    chances, sizes = np.array([0.5] + [0.99] * 20), np.array([2000] + [1] * 20)
    found = estimate_accuracy(chances, dict.fromkeys(range(21), 1.0), 0.5, sizes)
    assert found.value < 0.65 and found.high - found.low > 0.3


def test_a_sample_of_the_target_leaves_the_error_of_sampling():
    chances, right, _ = task(0)
    found = estimate_accuracy(chances, dict(enumerate(right)), 1.0, np.full(1500, 100))
    assert found.low < right.mean() < found.high and 0.02 < found.high - found.low < 0.08


def test_a_target_that_is_labelled_throughout_is_still_a_sample():
    found = estimate_accuracy(np.full(70, 0.5), {row: float(row < 25) for row in range(70)}, 0.9)
    assert (found.low, found.value, found.high) == pytest.approx((0.27, 25 / 70, 0.455), abs=0.005)
