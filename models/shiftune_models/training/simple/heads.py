"""Fitting a head to weighted rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.inference.simple_model import LinearHead, TreeHead
from shiftune_models.methods.simple import Trees
from shiftune_models.nets.boosting import load_lightgbm

_ABSENT = -100.0  # the logit of a class with no row
_MOST_TREES = 3000  # This limits the default rounds, each of which grows a tree for each class.
_USUAL_LOGIT = 10.0  # of a discriminant, at its class's mean


@dataclass(frozen=True)
class Rows:
    seen: Any  # the samples as a view shows them, in a dense or a sparse array
    labels: Array
    weights: Array

    def __getitem__(self, rows: Array | slice) -> "Rows":
        return Rows(self.seen[rows], self.labels[rows], self.weights[rows])

    def __add__(self, other: "Rows") -> "Rows":
        both = [self.seen, other.seen]
        seen = csr_array(vstack(both)) if issparse(self.seen) else np.concatenate(both)
        return Rows(seen, np.append(self.labels, other.labels), np.append(self.weights, other.weights))


def fit_linear(rows: Rows, classes: int, penalty: float = 1.0) -> LinearHead:
    from sklearn.linear_model import LogisticRegression  # slow to import

    coefficients, intercepts = np.zeros((rows.seen.shape[1], classes)), np.full(classes, _ABSENT)
    present = np.unique(rows.labels)
    intercepts[present] = 0
    if len(present) > 1:
        model = LogisticRegression(C=1 / penalty, max_iter=200).fit(rows.seen, rows.labels, rows.weights)
        fitted = present[-len(model.coef_) :]  # Of two classes, only the second has a logit.
        coefficients[:, fitted], intercepts[fitted] = model.coef_.T, model.intercept_
    return LinearHead(coefficients, intercepts)


def _class_means(rows: Rows, classes: int) -> tuple[Array, Array]:
    """Return the means, and whether each class has a row."""
    count = len(rows.labels)
    members = csr_array((rows.weights, (rows.labels, np.arange(count))), (classes, count))
    sizes = members.sum(axis=1)
    return (members @ rows.seen.astype(np.float64)) / sizes.clip(1e-12)[:, None], sizes > 0


def fit_centroids(rows: Rows, classes: int) -> LinearHead:
    """The classes are Gaussians of one variance: -|x - mean|^2 / 2 variance, less what all classes share."""
    means, present = _class_means(rows, classes)
    squares = np.square(rows.seen - means[rows.labels]).mean(axis=1)
    variance = max(float(np.average(squares, weights=rows.weights)), 1e-6)
    return LinearHead(means.T / variance, np.where(present, -np.square(means).sum(1) / 2 / variance, -1e9))


def fit_discriminant(rows: Rows, classes: int, shrinkage: float) -> LinearHead:
    """A logit is how far a row lies towards its class, once the spread within classes is whitened.

    With m a class's mean from the centre of all means, and S that spread, the logit is in proportion to
    (x - centre) S^-1 m / sqrt(m S^-1 m). Plain LDA would favour the classes near the centre, to which a
    shift tends to move every sample.
    """
    means, present = _class_means(rows, classes)
    errors = (rows.seen - means[rows.labels]) * np.sqrt(rows.weights / rows.weights.sum())[:, None]
    spread = errors.T @ errors
    centre = means[present].mean(axis=0)
    spread += max(shrinkage * spread.diagonal().mean(), 1e-9) * np.eye(len(spread))
    offsets = (means - centre).T * present
    directions = np.linalg.solve(spread, offsets)
    distances = np.sqrt((directions * offsets).sum(axis=0).clip(1e-12))
    coefficients = _USUAL_LOGIT * directions / distances / distances[present].mean()
    return LinearHead(coefficients, np.where(present, -centre @ coefficients, -1e9))


def fit_ridge(rows: Rows, penalty: float, link: str = "plain") -> LinearHead:
    """The log link is that of `fit_trees`."""
    from sklearn.linear_model import Ridge, TweedieRegressor  # slow to import

    model = Ridge(penalty)
    if link == "log":
        model = TweedieRegressor(power=1.5, alpha=penalty / len(rows.labels), solver="newton-cholesky")
    model.fit(rows.seen.astype(np.float64), rows.labels, rows.weights)
    return LinearHead(model.coef_[:, None], np.array([model.intercept_], np.float64))


def log_errors(rows: Rows, values: Array) -> Rows:
    """Return what a regression's second head learns. An error of nearly 0 is luck, so each gets a floor."""
    errors = np.abs(rows.labels - values)
    return replace(rows, labels=np.log(errors + 0.25 * errors.mean() + 1e-3))


def fit_trees(
    rows: Rows, classes: int, settings: Trees.Settings, train: TrainConfig, start: Array | None = None
) -> TreeHead:
    """One class means regression. With the log link, its labels are amounts, and it gives their logarithm."""
    lightgbm = load_lightgbm()
    objective = {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    if classes == 1:
        objective = {"objective": "tweedie" if settings.link == "log" else "regression"}
    options = {
        "num_leaves": settings.leaves,
        "extra_trees": settings.splits == "random",
        "min_data_in_leaf": min(10, max(len(rows.labels) // 10, 1)),
        "feature_fraction": float(np.clip(3 / rows.seen.shape[1] ** 0.5, 0.15, 0.7)),
        "lambda_l2": 1,
        "max_bin": 63,
        "feature_pre_filter": False,
        "use_missing": False,
        "num_threads": train.threads,
    }
    repeatably = {"seed": train.seed % 2**31, "deterministic": True, "force_col_wise": True}
    rounds = settings.rounds
    if rounds == Trees.Settings.rounds:
        rounds = min(rounds, max(_MOST_TREES // classes, 10))
    given = lightgbm.Dataset(rows.seen, rows.labels, weight=rows.weights, init_score=start)
    booster = lightgbm.train({**objective, **options, **repeatably, "verbose": -1}, given, rounds)
    return TreeHead(np.frombuffer(booster.model_to_string().encode(), np.uint8))
