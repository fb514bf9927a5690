"""Fitting a head to weighted rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from shiftune_models.arrays import Array
from shiftune_models.inference.simple_model import LinearHead, TreeHead
from shiftune_models.methods.simple import TreeSettings

_ABSENT = -100.0  # the logit of a class with no row
_MOST_TREES = 3000  # by default: each round grows one for each class
_SPREAD, _SPREADINGS = 0.8, 20


@dataclass(frozen=True)
class Rows:
    seen: Array
    labels: Array
    weights: Array

    def __add__(self, other: "Rows") -> "Rows":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Rows(*map(np.concatenate, pairs))


def fit_linear(rows: Rows, classes: int, penalty: float = 1.0) -> LinearHead:
    from sklearn.linear_model import LogisticRegression  # slow to import

    coefficients, intercepts = np.zeros((rows.seen.shape[1], classes)), np.full(classes, _ABSENT)
    present = np.unique(rows.labels)
    intercepts[present] = 0
    if len(present) > 1:
        model = LogisticRegression(C=1 / penalty, max_iter=200).fit(rows.seen, rows.labels, rows.weights)
        fitted = present[-len(model.coef_) :]  # of two classes, only the second has a logit
        coefficients[:, fitted], intercepts[fitted] = model.coef_.T, model.intercept_
    return LinearHead(coefficients, intercepts)


def fit_centroids(rows: Rows, classes: int) -> LinearHead:
    """Gaussians of one variance: -|x - mean|^2 / 2 variance, less what all classes share."""
    members = csr_array(
        (rows.weights, (rows.labels, np.arange(len(rows.labels)))), (classes, len(rows.labels))
    )
    sizes = members.sum(axis=1)
    means = (members @ rows.seen.astype(np.float64)) / sizes.clip(1e-12)[:, None]
    squares = np.square(rows.seen - means[rows.labels]).mean(axis=1)
    variance = max(float(np.average(squares, weights=rows.weights)), 1e-6)
    return LinearHead(means.T / variance, np.where(sizes > 0, -np.square(means).sum(1) / 2 / variance, -1e9))


def fit_ridge(rows: Rows, penalty: float) -> LinearHead:
    from sklearn.linear_model import Ridge  # slow to import

    model = Ridge(penalty).fit(rows.seen.astype(np.float64), rows.labels, rows.weights)
    return LinearHead(model.coef_[:, None], np.array([model.intercept_], np.float64))


def log_errors(rows: Rows, values: Array) -> Rows:
    """What a regression's second head learns. An error of nearly 0 is only luck, so each gets a floor."""
    errors = np.abs(rows.labels - values)
    return replace(rows, labels=np.log(errors + 0.25 * errors.mean() + 1e-3))


def fit_trees(rows: Rows, classes: int, settings: TreeSettings, seed: int, threads: int) -> TreeHead:
    """One class means regression. With the log link, its labels are amounts, and it gives their logarithm."""
    import lightgbm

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
    }
    repeatably = {"seed": seed % 2**31, "deterministic": True, "force_col_wise": True, "num_threads": threads}
    rounds = settings.rounds
    if rounds == TreeSettings.rounds:
        rounds = min(rounds, max(_MOST_TREES // classes, 10))
    given = lightgbm.Dataset(rows.seen, rows.labels, weight=rows.weights)
    booster = lightgbm.train({**objective, **options, **repeatably, "verbose": -1}, given, rounds)
    return TreeHead(np.frombuffer(booster.model_to_string().encode(), np.uint8))


def most_confident(probabilities: Array, share: float) -> Array:
    """That share of the rows that each class is predicted for, so that no class starves."""
    labels, order = probabilities.argmax(axis=1), np.argsort(-probabilities.max(axis=1), kind="stable")
    by_class = (order[labels[order] == label] for label in np.unique(labels))
    return np.concatenate([own[: int(np.ceil(share * len(own)))] for own in by_class])


def propagate(seen: Array, probabilities: Array, neighbours: int) -> Array:
    """Label spreading (Zhou et al., 2004): F = a S F + (1 - a) Y, on the graph of nearest neighbours."""
    from sklearn.neighbors import kneighbors_graph  # slow to import

    if len(seen) <= neighbours:
        return probabilities
    graph = csr_array(kneighbors_graph(seen, neighbours))
    graph = graph + graph.T
    roots = 1 / np.sqrt(graph.sum(axis=1))[:, None]
    spread = probabilities
    for _ in range(_SPREADINGS):
        spread = _SPREAD * roots * (graph @ (roots * spread)) + (1 - _SPREAD) * probabilities
    return spread / spread.sum(axis=1, keepdims=True)
