"""Linear probes that tell two domains apart, and the risk that is weighted by them."""

import warnings
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from shiftune_models.arrays import Array

PROBE_ROWS = 500
_FOLDS = 3


def dev(losses: Array, source: Array, target: Array) -> float:
    """Return minus the deep embedded validation risk, from the source's losses and both features."""
    odds = np.exp(target_log_odds(source, target)[0].clip(-30, 30))
    return -controlled_risk(losses, odds)


def controlled_risk(losses: Array, weights: Array) -> float:
    """Return mean(w l) + eta (mean(w) - 1), with eta = -Cov(w l, w) / Var(w)."""
    weighted = weights * losses
    covariance = np.mean((weighted - weighted.mean()) * (weights - weights.mean()))
    return float(weighted.mean() - covariance / (weights.var() + 1e-12) * (weights.mean() - 1))


def domain_auc(source: Array, target: Array) -> float:
    """Return how well a linear classifier ranks target above source: 0.5 with no shift, and 1 at most."""
    from sklearn.metrics import roc_auc_score  # slow to import

    ours, theirs = target_log_odds(source[:PROBE_ROWS], target)
    return float(roc_auc_score(np.repeat([0, 1], [len(ours), len(theirs)]), np.concatenate([ours, theirs])))


def target_log_odds(source: Array, target: Array) -> tuple[Array, Array]:
    """Return each row's log odds of being the target's, from a classifier that has not seen that row."""
    from sklearn.model_selection import cross_val_predict  # slow to import

    target = target[:PROBE_ROWS]
    if min(len(source), len(target)) < _FOLDS:
        return np.zeros(len(source)), np.zeros(len(target))
    features = np.concatenate([source, target]).astype(np.float64)
    domains = np.repeat([0, 1], [len(source), len(target)])
    with _unconverged():
        odds = cross_val_predict(_probe(), features, domains, cv=_FOLDS, method="decision_function")
    return odds[: len(source)], odds[len(source) :]


def probe_accuracy(source: Array, target: Array) -> float:
    """Return how well a linear classifier tells two sets of features apart, on rows it has not seen."""
    count = min(len(source), len(target))
    features = np.concatenate([source[:count], target[:count]]).astype(np.float64)
    domains = np.repeat([0, 1], count)
    fitted = np.tile(np.arange(count) < count // 2, 2)
    with _unconverged():
        probe = _probe().fit(features[fitted], domains[fitted])
    return float(probe.score(features[~fitted], domains[~fitted]))


def _unconverged() -> AbstractContextManager[Any]:
    """Silence warnings about convergence, since separable features have no best classifier."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import

    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


def _probe() -> Any:
    from sklearn.linear_model import LogisticRegression  # slow to import
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=200, class_weight="balanced"))
