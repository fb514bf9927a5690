import numpy as np
import pytest
from scipy.stats import entropy

from shiftune_models import validators


def test_infomax_is_the_mean_divergence_from_the_mean_prediction():
    p = np.random.default_rng(0).dirichlet(np.ones(4) / 3, 50)
    expected = np.mean([entropy(row, p.mean(0)) for row in p]) / np.log(4)
    assert validators.infomax(p) == pytest.approx(expected)
    assert validators.infomax(np.eye(4)) == pytest.approx(1)
    assert validators.infomax(np.eye(4)[[0] * 8]) == 0


def test_ami_rewards_predictions_that_follow_the_clusters():
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    features = np.eye(3)[labels] + random.normal(0, 0.05, (300, 3))
    assert validators.ami(np.eye(3)[labels], features) == pytest.approx(1)
    assert validators.ami(np.eye(3)[random.permutation(labels)], features) == pytest.approx(0, abs=0.03)
    assert validators.ami(np.eye(3)[0 * labels], 0 * features) == 0


def test_the_probe_separates_only_what_differs():
    source, target = np.random.default_rng(0).normal(size=(2, 600, 20))
    assert validators.probe_accuracy(source, target) == pytest.approx(0.5, abs=0.06)
    assert validators.probe_accuracy(source, target + 1) > 0.95
