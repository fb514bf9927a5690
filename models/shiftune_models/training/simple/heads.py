"""Fitting a head to weighted rows. A label is a class's number, an amount, or a row of flags."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.inference.boosted import TreeHead
from shiftune_models.inference.forest import ForestHead
from shiftune_models.inference.simple_model import LinearHead
from shiftune_models.inference.trees import rounded_down
from shiftune_models.methods.simple import Trees
from shiftune_models.nets.boosting import load_lightgbm
from shiftune_models.training.simple import flags

_ABSENT = -100.0  # the logit of a class with no row
_MOST_TREES = 3000  # This limits the default rounds, each of which grows a tree for each class.
_MOST_ROWS_A_TREE = 10_000  # This bounds the time and the size of a forest.
_USUAL_LOGIT = 10.0  # of a discriminant, at its class's mean
_GAUSSIAN_DOUBT = 4.0  # It divides the logits of plain LDA.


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
        return Rows(seen, np.concatenate([self.labels, other.labels]), np.append(self.weights, other.weights))

    @property
    def has_flags(self) -> bool:
        """Return whether each label is a row of flags, each of which is learnt by itself."""
        return self.labels.ndim > 1


def fit_linear(rows: Rows, classes: int, penalty: float = 1.0) -> LinearHead:
    from sklearn.linear_model import LogisticRegression  # slow to import

    if rows.has_flags:
        return LinearHead(*flags.fit_logistic(rows.seen, rows.labels, rows.weights, penalty))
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


def _spread_within(rows: Rows, means: Array, shrinkage: float) -> Array:
    errors = (rows.seen - means[rows.labels]) * np.sqrt(rows.weights / rows.weights.sum())[:, None]
    spread = errors.T @ errors
    return spread + max(shrinkage * spread.diagonal().mean(), 1e-9) * np.eye(len(spread))


def fit_gaussians(rows: Rows, classes: int, shrinkage: float) -> LinearHead:
    """This is plain LDA, with smaller logits: real classes are not Gaussians, so it would be far too sure."""
    means, present = _class_means(rows, classes)
    directions = np.linalg.solve(_spread_within(rows, means, shrinkage), means.T)
    sizes = np.bincount(rows.labels, rows.weights, classes).clip(1e-12)
    intercepts = np.log(sizes) - (directions * means.T).sum(axis=0) / 2
    return LinearHead(directions / _GAUSSIAN_DOUBT, np.where(present, intercepts / _GAUSSIAN_DOUBT, -1e9))


def fit_discriminant(rows: Rows, classes: int, shrinkage: float) -> LinearHead:
    """A logit is how far a row lies towards its class, once the spread within classes is whitened.

    With m a class's mean from the centre of all means, and S that spread, the logit is in proportion to
    (x - centre) S^-1 m / sqrt(m S^-1 m). Plain LDA would favour the classes near the centre, to which a
    shift tends to move every sample.
    """
    means, present = _class_means(rows, classes)
    centre = means[present].mean(axis=0)
    offsets = (means - centre).T * present
    directions = np.linalg.solve(_spread_within(rows, means, shrinkage), offsets)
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


def fit_forest(
    rows: Rows, classes: int, seed: int, trees: int = 100, leaf: int = 1, column_share: float | None = None
) -> ForestHead:
    """Fit extra trees (Geurts et al., 2006) with `leaf` rows a leaf or more. One class means regression.

    Each split tries `column_share` of the columns. The defaults are scikit-learn's.
    """
    from sklearn import config_context  # slow to import
    from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

    kind, tried = (ExtraTreeClassifier, "sqrt") if classes > 1 else (ExtraTreeRegressor, 1.0)
    kind = ExtraTreeRegressor if rows.has_flags else kind
    random = np.random.RandomState(seed % 2**32)
    rows = replace(rows, seen=np.asfortranarray(rows.seen, np.float32))
    splits, tables, roots = [], [], [0]
    # A whole forest of scikit-learn's would hold a dense vote of each class at each node.
    for _ in range(trees):
        own = rows
        if len(rows.labels) > _MOST_ROWS_A_TREE:
            drawn = random.choice(len(rows.labels), _MOST_ROWS_A_TREE, p=rows.weights / rows.weights.sum())
            own = replace(rows[drawn], weights=np.ones(len(drawn)))
        model = kind(min_samples_leaf=leaf, max_features=column_share or tried, random_state=random)
        with config_context(skip_parameter_validation=True):
            tree = model.fit(own.seen, own.labels, own.weights, check_input=False).tree_
        values = tree.value.reshape(tree.node_count, -1)
        # ONNX Runtime wants an entry for each leaf, even where all of its values are 0.
        is_entry = values > 0
        is_entry[:, 0] |= classes == 1 or ~is_entry.any(axis=1)
        nodes, outputs = np.nonzero((tree.feature < 0)[:, None] & is_entry)
        numbers = model.classes_[outputs] if kind is ExtraTreeClassifier else outputs
        tables.append((nodes + roots[-1], numbers, values[nodes, outputs]))
        splits.append((tree.feature, tree.threshold, tree.children_right + roots[-1]))
        roots.append(roots[-1] + tree.node_count)
    columns, thresholds, rights = map(np.concatenate, zip(*splits, strict=True))
    nodes, outputs, values = map(np.concatenate, zip(*tables, strict=True))
    starts = np.searchsorted(nodes, np.arange(roots[-1] + 1))
    whole = {"roots": roots[:-1], "columns": columns, "rights": rights, "starts": starts, "outputs": outputs}
    arrays = {name: np.array(x, np.int32) for name, x in (whole | {"width": [classes]}).items()}
    arrays |= {"has_flags": np.ones(1, bool)} if rows.has_flags else {}
    return ForestHead(thresholds=rounded_down(thresholds), values=values.astype(np.float32), **arrays)


def fit_trees(
    rows: Rows, classes: int, settings: Trees.Settings, train: TrainConfig, start: Array | None = None
) -> TreeHead:
    """One class means regression. With the log link, its labels are amounts, and it gives their logarithm."""
    lightgbm = load_lightgbm()
    objective: dict[str, Any] = {"objective": "binary"}
    if classes > 2:
        objective = {"objective": "multiclass", "num_class": classes}
    if classes == 1:
        objective = {"objective": "tweedie" if settings.link == "log" else "regression"}
    labels, offsets = rows.labels, None
    if rows.has_flags:  # LightGBM has no such objective of its own.
        labels, offsets = np.zeros(len(labels)), flags.log_odds(labels, rows.weights)
        own = flags.boosting_objective(rows.labels, rows.weights, offsets)
        objective = {"objective": own, "num_class": classes}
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
    given = lightgbm.Dataset(rows.seen, labels, weight=rows.weights, init_score=start)
    booster = lightgbm.train({**objective, **options, **repeatably, "verbose": -1}, given, rounds)
    return TreeHead(np.frombuffer(booster.model_to_string().encode(), np.uint8), offsets)
