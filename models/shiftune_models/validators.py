"""The mathematics of judging a model without target labels. Higher is better."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score, roc_auc_score, v_measure_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

Array = NDArray[Any]

_SND_TEMPERATURE = 0.05
PROBE_ROWS, _FOLDS = 500, 3


def entropy(probabilities: Array) -> Array:
    """In nats, along the last axis."""
    p = probabilities.astype(np.float64)
    return -(p * np.log(np.where(p > 0, p, 1))).sum(axis=-1)


def class_shares(probabilities: Array) -> Array:
    """Of the predicted classes."""
    return np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1]) / len(probabilities)


def neighbour_agreement(probabilities: Array, neighbours: Array) -> float:
    """Cohen's kappa between each prediction and those of its neighbours. One class for all gives 0."""
    predictions, chance = probabilities.argmax(axis=1), np.square(class_shares(probabilities)).sum()
    observed = (predictions[neighbours] == predictions[:, None]).mean()
    return float((observed - chance) / (1 - chance)) if chance < 1 else 0.0


def consensus(predictions: Array, neighbours: Array) -> Array:
    """How often each model, one a row, sides with the vote of all. Half of a sample's votes are its own,
    and half its neighbours'.
    """
    votes = np.zeros((predictions.shape[1], predictions.max() + 1))
    np.add.at(votes, (np.arange(len(votes)), predictions), 1)
    return (predictions == (votes + votes[neighbours].mean(axis=1)).argmax(axis=1)).mean(axis=1)


def spread(probabilities: Array, source_shares: Array) -> float:
    """The entropy of the predicted classes over that of the source's. Spreading wider earns nothing."""
    return min(float(entropy(class_shares(probabilities)) / entropy(source_shares)), 1.0)


def share_overlap(probabilities: Array, shares: Array) -> float:
    """1 minus the total variation distance between the predicted shares and these."""
    return float(np.minimum(class_shares(probabilities), shares).sum())


def infomax(probabilities: Array) -> float:
    """(H(mean p) - mean H(p)) / ln K: 1 for confident predictions spread evenly over the classes."""
    information = entropy(probabilities.mean(axis=0, dtype=np.float64)) - entropy(probabilities).mean()
    return float(information / np.log(probabilities.shape[1]))


def bnm(probabilities: Array) -> float:
    """The nuclear norm over sqrt(N K): 1 for confident predictions spread evenly over the classes."""
    return float(np.linalg.norm(probabilities.astype(np.float64), "nuc") / np.sqrt(probabilities.size))


def snd(probabilities: Array) -> float:
    """Soft neighbourhood density: the mean entropy of each prediction's similarity to the others."""
    unit = normalize(probabilities.astype(np.float32))
    similarity = unit @ unit.T / _SND_TEMPERATURE
    np.fill_diagonal(similarity, -1e4)
    return float(entropy(softmax(similarity, axis=1)).mean())


def ami(probabilities: Array, features: Array) -> float:
    """Adjusted mutual information between the predictions and k-means clusters of unit-length features."""
    return _against_clusters(adjusted_mutual_info_score, probabilities, features)


def v_measure(probabilities: Array, features: Array) -> float:
    """2 MI / (H(predictions) + H(clusters)), on the same clusters."""
    return _against_clusters(v_measure_score, probabilities, features)


def _against_clusters(measure: Any, probabilities: Array, features: Array) -> float:
    predictions = probabilities.argmax(axis=1)
    if len(np.unique(predictions)) == 1:  # scikit-learn calls one class against one cluster a perfect match
        return 0.0
    kmeans = KMeans(min(probabilities.shape[1], len(features)), n_init=1, random_state=0)
    with _unconverged():
        return float(measure(predictions, kmeans.fit_predict(normalize(features))))


def dev(losses: Array, source: Array, target: Array) -> float:
    """Minus the deep embedded validation risk, from the source's validation losses and both features."""
    odds = np.exp(_target_log_odds(source, target)[0].clip(-30, 30))
    return -controlled_risk(losses, odds)


def controlled_risk(losses: Array, weights: Array) -> float:
    """mean(w l) + eta (mean(w) - 1), with eta = -Cov(w l, w) / Var(w)."""
    weighted = weights * losses
    covariance = np.mean((weighted - weighted.mean()) * (weights - weights.mean()))
    return float(weighted.mean() - covariance / (weights.var() + 1e-12) * (weights.mean() - 1))


def domain_auc(source: Array, target: Array) -> float:
    """How well a fresh linear classifier ranks target above source: 0.5 with no shift, and 1 at most."""
    ours, theirs = _target_log_odds(source[:PROBE_ROWS], target)
    return float(roc_auc_score(np.repeat([0, 1], [len(ours), len(theirs)]), np.concatenate([ours, theirs])))


def _target_log_odds(source: Array, target: Array) -> tuple[Array, Array]:
    """Each from a classifier that has not seen the row, with the two domains weighted alike."""
    target = target[:PROBE_ROWS]
    if min(len(source), len(target)) < _FOLDS:
        return np.zeros(len(source)), np.zeros(len(target))
    features = np.concatenate([source, target]).astype(np.float64)
    domains = np.repeat([0, 1], [len(source), len(target)])
    with _unconverged():
        odds = cross_val_predict(_probe(), features, domains, cv=_FOLDS, method="decision_function")
    return odds[: len(source)], odds[len(source) :]


def probe_accuracy(source: Array, target: Array) -> float:
    """How well a fresh linear classifier tells two sets of features apart, on rows that it has not seen."""
    count = min(len(source), len(target))
    features = np.concatenate([source[:count], target[:count]]).astype(np.float64)
    domains = np.repeat([0, 1], count)
    fitted = np.tile(np.arange(count) < count // 2, 2)
    with _unconverged():
        probe = _probe().fit(features[fitted], domains[fitted])
    return float(probe.score(features[~fitted], domains[~fitted]))


def _probe() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=200, class_weight="balanced"))


@contextmanager
def _unconverged() -> Iterator[None]:
    """Dead features have fewer points than clusters, and separable ones no best classifier."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def log_losses(probabilities: Array, labels: Array) -> Array:
    """One a sample. A label that the model lacks has probability 0."""
    truth = (probabilities * (labels[:, None] == np.arange(probabilities.shape[1]))).sum(1, dtype=np.float64)
    return -np.log(truth.clip(min=1e-12))


def balanced_accuracy(predictions: Array, labels: Array) -> float:
    """The mean recall of the classes present."""
    return float(np.mean([(predictions[labels == label] == label).mean() for label in np.unique(labels)]))
