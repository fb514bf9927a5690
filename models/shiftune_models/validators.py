"""Judging a model without target labels. Higher is better."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from shiftune_models.data.pixels import Array


def entropy(probabilities: Array) -> Array:
    """In nats, along the last axis."""
    p = probabilities.astype(np.float64)
    return -(p * np.log(np.where(p > 0, p, 1))).sum(axis=-1)


def infomax(probabilities: Array) -> float:
    """(H(mean p) - mean H(p)) / ln K: 1 for confident predictions spread evenly over the classes."""
    information = entropy(probabilities.mean(axis=0, dtype=np.float64)) - entropy(probabilities).mean()
    return float(information / np.log(probabilities.shape[1]))


def ami(probabilities: Array, features: Array) -> float:
    """Adjusted mutual information between the predictions and k-means clusters of unit-length features."""
    predictions = probabilities.argmax(axis=1)
    if len(np.unique(predictions)) == 1:  # scikit-learn calls one class against one cluster a perfect match
        return 0.0
    kmeans = KMeans(min(probabilities.shape[1], len(features)), n_init=3, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # dead features have fewer points than clusters
        return float(adjusted_mutual_info_score(predictions, kmeans.fit_predict(normalize(features))))


def probe_accuracy(source: Array, target: Array) -> float:
    """How well a fresh linear classifier tells two sets of features apart, on rows that it has not seen."""
    count = min(len(source), len(target))
    features = np.concatenate([source[:count], target[:count]]).astype(np.float64)
    domains = np.repeat([0, 1], count)
    fitted = np.tile(np.arange(count) < count // 2, 2)
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=200))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return float(probe.fit(features[fitted], domains[fitted]).score(features[~fitted], domains[~fitted]))


def log_losses(probabilities: Array, labels: Array) -> Array:
    """One a sample. A label that the model lacks has probability 0."""
    truth = (probabilities * (labels[:, None] == np.arange(probabilities.shape[1]))).sum(1, dtype=np.float64)
    return -np.log(truth.clip(min=1e-12))


def balanced_accuracy(predictions: Array, labels: Array) -> float:
    """The mean recall of the classes present."""
    return float(np.mean([(predictions[labels == label] == label).mean() for label in np.unique(labels)]))
