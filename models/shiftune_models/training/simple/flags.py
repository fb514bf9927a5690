"""What simple learners do where labels are rows of flags, any number of which may be set."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, logit

from shiftune_models.arrays import Array

_MOST_ITERATIONS = 200
_TOLERANCE = 1e-7


def log_odds(flags: Array, weights: Array) -> Array:
    """Return those of each column's share. Half a row on each side keeps them finite."""
    half = weights.mean() / 2
    return logit((weights @ flags + half) / (weights.sum() + 2 * half))


def fit_logistic(seen: Any, flags: Array, weights: Array, penalty: float) -> tuple[Array, Array]:
    """Return the coefficients and intercepts of a logistic regression for each column.

    They are scikit-learn's with C = 1 / penalty. Fitted together, all columns share each pass over the rows.
    """
    from scipy.optimize import minimize  # slow to import

    start = np.vstack([np.zeros((seen.shape[1], flags.shape[1])), log_odds(flags, weights)])
    # Every label's loss counts as a share of its own at chance, so that rare ones converge too.
    scale = 1 / np.sqrt(weights.sum() * expit(start[-1]) * expit(-start[-1]) + penalty)

    def objective(flat: Array) -> tuple[float, Array]:
        line = start + flat.reshape(start.shape) * scale
        logits = seen @ line[:-1].astype(seen.dtype) + line[-1]
        errors = (expit(logits) - flags) * weights[:, None]
        loss = (weights @ (np.logaddexp(0, logits) - flags * logits)).sum()
        slopes = np.vstack([seen.T @ errors.astype(seen.dtype) + penalty * line[:-1], errors.sum(axis=0)])
        return loss + penalty / 2 * np.square(line[:-1]).sum(), (slopes * scale).ravel()

    options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE, "maxcor": 5}
    found = minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    line = start + found.x.reshape(start.shape) * scale
    return line[:-1], line[-1]


def boosting_objective(flags: Array, weights: Array, offsets: Array) -> Callable[..., tuple[Array, Array]]:
    """Return LightGBM's gradients and curvatures of each column's log loss, for logits past these offsets."""

    def objective(logits: Array, _: Any) -> tuple[Array, Array]:
        chances = expit(logits + offsets)
        return (chances - flags) * weights[:, None], chances * (1 - chances) * weights[:, None]

    return objective


def likeliest(scores: Array, chances: Array) -> Array:
    """Flag the rows with the highest scores in each column, as many as these probabilities expect.

    A threshold would starve the labels of which the model is unsure, and flood the others.
    """
    ranks = np.argsort(np.argsort(-scores, axis=0, kind="stable"), axis=0)
    return (ranks < chances.sum(axis=0).round()).astype(np.uint8)
