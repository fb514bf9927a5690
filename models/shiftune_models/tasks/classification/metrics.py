"""How well a classifier's answers match labels. A label past the last class is one that it lacks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.classification.outputs import Probabilities
from shiftune_models.tasks.classification.rules import cost_matrix
from shiftune_models.tasks.intervals import (
    as_share,
    balanced_count,
    bootstrap,
    effective_count,
    effective_counts,
    placements,
    wilson,
)
from shiftune_models.tasks.parts import Metrics
from shiftune_models.tasks.strata import entropy, or_ones

MOST_CONFUSED = 1000  # classes, in a confusion matrix


class ClassMetrics(Metrics):
    names = ("accuracy", "balanced_accuracy", "macro_f1", "auroc")
    balanced = ("balanced_accuracy", "macro_f1", "auroc")
    pooled = ("macro_f1", "auroc")

    outputs: Probabilities

    def sample_scores(self, predictions: Array, labels: Array) -> Array:
        return (predictions == labels).astype(np.float64)

    def losses(self, outputs: Array, labels: Array) -> Array:
        """Return the log losses. A class that the model lacks has probability 0."""
        truth = (outputs * (labels[:, None] == np.arange(outputs.shape[1]))).sum(1, dtype=np.float64)
        return -np.log(truth.clip(min=1e-12))

    def score(self, metric: str, outputs: Array, labels: Array, weights: Array | None = None) -> float:
        if metric == "macro_f1":
            return macro_f1(self.outputs.predict(outputs), labels, weights)[0]
        area = auroc(outputs, labels, weights) if metric == "auroc" else None
        return float(area[0].mean()) if area else super().score(metric, outputs, labels, weights)

    def report(
        self, outputs: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        classes, rule = self.labels.classes, self.outputs.rule
        lacking = {labels[row]: typed[row] for row in np.flatnonzero(labels >= len(classes)).tolist()}
        names = [*classes, *(lacking[number] for number in sorted(lacking))]
        predictions = self.outputs.predict(outputs)
        weights = or_ones(weights, labels)
        found = _report(names, outputs, predictions, labels, weights)
        if rule and rule.costs:
            costs = np.pad(cost_matrix(rule, classes), (0, len(lacking)), constant_values=1)
            paid = costs[labels, predictions]
            found["cost"] = float(np.average(paid, weights=weights))
            found["intervals"]["cost"] = bootstrap(paid[:, None], np.ravel, weights)
        return found

    def summary(self, report: Mapping[str, Any], samples: str) -> str:
        return f"Accuracy {report['accuracy']:.2%}, balanced {report['balanced_accuracy']:.2%}, on {samples}."

    def target_curves(self, outputs: Array) -> dict[str, float]:
        return {"effective_classes": math.exp(entropy(self.labels.shares(self.outputs.predict(outputs))))}

    def validation_curves(self, outputs: Array, labels: Array, weights: Array | None) -> dict[str, float]:
        return {"validation_balanced_accuracy": self.score("balanced_accuracy", outputs, labels, weights)}


def _totals(classes: Array, weights: Array, width: int) -> Array:
    """Return the weight of each class. Counts stay whole numbers."""
    return np.bincount(classes, weights, width).astype(weights.dtype)


def _counts(predictions: Array, labels: Array, weights: Array, width: int = 0) -> tuple[Array, Array, Array]:
    """Return each class's right answers, samples and answers."""
    width = max(width, predictions.max() + 1, labels.max() + 1)
    right = _totals(labels, weights * (predictions == labels), width)
    return right, _totals(labels, weights, width), _totals(predictions, weights, width)


def macro_f1(predictions: Array, labels: Array, weights: Array | None = None) -> tuple[float, float]:
    """Return the mean F1 of the classes that occur or are answered, and its variance by the delta method."""
    weights = or_ones(weights, labels)
    right, samples, given = _counts(predictions, labels, weights)
    totals = np.where(samples + given > 0, samples + given, 1)
    scores = 2 * right / totals
    present = np.count_nonzero(samples + given)
    slopes = scores / totals
    effects = 2 * (predictions == labels) / totals[labels] - slopes[labels] - slopes[predictions]
    return float(scores.sum() / present), float(np.square(weights * effects / present).sum())


def f1_points(predictions: Array, labels: Array, weights: Array) -> Array:
    """Return each sample's part of the macro-F1."""
    _, samples, given = _counts(predictions, labels, weights)
    return (
        2 * weights * (predictions == labels) / (samples + given)[labels] / np.count_nonzero(samples + given)
    )


def auroc(probabilities: Array, labels: Array, weights: Array | None = None) -> tuple[Array, Array] | None:
    """Return the AUROC of each class that occurs against the rest, and each sample's effect on their mean.

    The effects' squares sum to DeLong's variance.
    """
    present = np.unique(labels)
    if len(present) < 2:
        return None
    weights = or_ones(weights, labels)
    judged = present[present < probabilities.shape[1]]
    # Near 1, float32 loses the order that the other class's small probabilities keep.
    is_pair = probabilities.shape[1] == len(judged) == len(present) == 2
    areas, effects = [], np.zeros(len(labels))
    for own in judged[-1:] if is_pair else judged:
        is_own = labels == own
        scores = probabilities[:, own].astype(np.float64)
        scores = scores / probabilities[:, 0].clip(1e-38) if is_pair else scores
        ours, theirs = weights[is_own], weights[~is_own]
        above = placements(scores[is_own], scores[~is_own], theirs)
        below = 1 - placements(scores[~is_own], scores[is_own], ours)
        areas.append(np.average(above, weights=ours))
        effects[is_own] += (above - areas[-1]) * ours / ours.sum()
        effects[~is_own] += (below - areas[-1]) * theirs / theirs.sum()
    return (np.array(areas), effects / len(areas)) if areas else None


def _report(
    names: Sequence[str], probabilities: Array, predictions: Array, labels: Array, weights: Array
) -> dict[str, Any]:
    """Return the figures and their intervals. `names` includes the classes that the model lacks."""
    count = len(names)
    right, samples, given = _counts(predictions, labels, weights, count)
    sizes, answers = (effective_counts(x, weights, count) for x in (labels, predictions))
    recalls = right[samples > 0] / samples[samples > 0]
    variances = recalls * (1 - recalls) / sizes[samples > 0]
    area = auroc(probabilities, labels, weights)
    figures = {
        "balanced_accuracy": (recalls.mean(), variances.sum() / len(recalls) ** 2),
        "macro_f1": macro_f1(predictions, labels, weights),
        "auroc": area and (area[0].mean(), np.square(area[1]).sum()),
    }
    accuracy = float(right.sum() / samples.sum())
    worth = balanced_count(labels, weights)
    intervals = {"accuracy": wilson(accuracy, effective_count(weights))}
    intervals |= {name: as_share(found[0], found[1], worth) for name, found in figures.items() if found}
    confusion = None
    if count <= MOST_CONFUSED:
        confusion = _totals(labels * count + predictions, weights, count**2).reshape(count, -1).tolist()
    of_classes = zip(names, *(x.tolist() for x in (right, samples, given, sizes, answers)), strict=True)
    return {
        "accuracy": accuracy,
        **{name: found and float(found[0]) for name, found in figures.items()},
        "per_class": {name: _of_class(*own) for name, *own in of_classes},
        "confusion": confusion,
        "intervals": intervals,
    }


def _of_class(right: float, samples: float, given: float, size: float, answers: float) -> dict[str, Any]:
    """Return one class's figures. `size` and `answers` are the effective counts of `samples` and `given`."""
    shares = {"precision": (given, answers), "recall": (samples, size)}
    intervals = {x: wilson(right / total, n) for x, (total, n) in shares.items() if n}
    return {
        **{name: right / total if total else None for name, (total, _) in shares.items()},
        "f1": 2 * right / (samples + given) if samples + given else None,
        "support": samples,
        "intervals": intervals,
    }
