import numpy as np
import pytest
from scipy.stats import entropy, norm
from sklearn.metrics import cohen_kappa_score

from shiftune_models.tasks.base import Inference
from shiftune_models.tasks.classification.scores import SCORES
from shiftune_models.tasks.strata import consensus, neighbour_agreement
from shiftune_models.validation.measures import controlled_risk, domain_auc, probe_accuracy


def score(name, probabilities, features=None):
    return SCORES[name](Inference(probabilities, features))


def test_infomax_is_the_mean_divergence_from_the_mean_prediction():
    p = np.random.default_rng(0).dirichlet(np.ones(4) / 3, 50)
    expected = np.mean([entropy(row, p.mean(0)) for row in p]) / np.log(4)
    assert score("infomax", p) == pytest.approx(expected)
    assert score("infomax", np.eye(4)) == pytest.approx(1)
    assert score("infomax", np.eye(4)[[0] * 8]) == 0


def test_ami_rewards_predictions_that_follow_the_clusters():
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    features = np.eye(3)[labels] + random.normal(0, 0.05, (300, 3))
    assert score("ami", np.eye(3)[labels], features) == pytest.approx(1)
    assert score("ami", np.eye(3)[random.permutation(labels)], features) == pytest.approx(0, abs=0.03)
    assert score("ami", np.eye(3)[0 * labels], 0 * features) == 0


def test_the_probe_separates_only_what_differs():
    source, target = np.random.default_rng(0).normal(size=(2, 600, 20))
    assert probe_accuracy(source, target) == pytest.approx(0.5, abs=0.06)
    assert probe_accuracy(source, target + 1) > 0.95


def test_bnm_and_snd_follow_their_definitions():
    p = np.random.default_rng(0).dirichlet(np.ones(4), 30)
    assert score("bnm", p) == pytest.approx(np.sqrt(np.linalg.eigvalsh(p.T @ p)).sum() / np.sqrt(120))
    unit = p / np.linalg.norm(p, axis=1, keepdims=True)
    spreads = [entropy(np.exp(np.delete(unit, row, axis=0) @ unit[row] / 0.05)) for row in range(30)]
    assert score("snd", p) == pytest.approx(np.mean(spreads), rel=1e-4)


def test_v_measure_of_predictions_that_merge_two_of_three_clusters():
    labels = np.arange(300) % 3
    features = np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.05, (300, 3))
    merged = entropy([1, 2])
    found = score("v_measure", np.eye(3)[labels.clip(max=1)], features)
    assert found == pytest.approx(2 * merged / (merged + np.log(3)))


def test_devs_risk_is_the_regression_estimate_at_a_weight_of_one():
    losses, weights = np.random.default_rng(0).gamma(2, size=(2, 200))
    line = np.polyfit(weights, weights * losses, 1)
    assert controlled_risk(losses, weights) == pytest.approx(np.polyval(line, 1))


def test_the_domain_auc_is_that_of_two_gaussians():
    source, target = np.random.default_rng(0).normal(size=(2, 500, 4))
    assert domain_auc(source, target) == pytest.approx(0.5, abs=0.05)
    assert domain_auc(source, target + 0.5) == pytest.approx(norm.cdf(1 / np.sqrt(2)), abs=0.04)


def test_neighbour_agreement_is_cohens_kappa():
    predictions = np.random.default_rng(0).choice(3, 200, p=[0.6, 0.3, 0.1])
    predictions[:150].sort()
    # On a ring, each row is a neighbour equally often, so both raters have the same shares.
    neighbours = (np.arange(200)[:, None] + [1, 2, 3]) % 200
    expected = cohen_kappa_score(predictions.repeat(3), predictions[neighbours].ravel())
    assert neighbour_agreement(predictions, neighbours) == pytest.approx(expected)
    assert neighbour_agreement(0 * predictions, neighbours) == 0


def test_consensus_is_agreement_with_a_vote_counted_by_hand():
    random = np.random.default_rng(0)
    predictions, neighbours = random.integers(4, size=(5, 40)), random.integers(40, size=(40, 3))

    def votes(row, label):
        return 3 * (predictions[:, row] == label).sum() + (predictions[:, neighbours[row]] == label).sum()

    winners = [max(range(4), key=lambda label: votes(row, label)) for row in range(40)]
    assert consensus(predictions, neighbours) == pytest.approx((predictions == winners).mean(1))
