"""How well a classifier's answers match labels. A label past the last class is one that it lacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.intervals import Interval, as_share, wilson

MOST_CONFUSED = 1000  # classes, in a confusion matrix


def _counts(predictions: Array, labels: Array, width: int = 0) -> tuple[Array, Array, Array]:
    """Of each class: right answers, samples and answers."""
    width = max(width, predictions.max() + 1, labels.max() + 1)
    right, samples, given = (
        np.bincount(x, minlength=width) for x in (labels[predictions == labels], labels, predictions)
    )
    return right, samples, given


def macro_f1(predictions: Array, labels: Array) -> tuple[float, float]:
    """Over the classes that occur or are answered, with its variance by the delta method."""
    right, samples, given = _counts(predictions, labels)
    totals = (samples + given).clip(1)
    scores, present = 2 * right / totals, np.count_nonzero(samples + given)
    slopes = scores / totals
    effects = 2 * (predictions == labels) / totals[labels] - slopes[labels] - slopes[predictions]
    return float(scores.sum() / present), float(np.square(effects / present).sum())


def auroc(probabilities: Array, labels: Array) -> tuple[float, float] | None:
    """The mean over the classes that occur, each against the rest, with DeLong's variance."""
    present = np.unique(labels)
    if len(present) < 2:
        return None
    judged = present[present < probabilities.shape[1]]
    # Near 1, float32 loses the order that the other class's small probabilities keep.
    is_pair = probabilities.shape[1] == len(judged) == len(present) == 2
    areas, effects = [], np.zeros(len(labels))
    for own in judged[-1:] if is_pair else judged:
        scores, is_own = probabilities[:, own].astype(np.float64), labels == own
        scores = scores / probabilities[:, 0].clip(1e-38) if is_pair else scores
        above = _placements(scores[is_own], scores[~is_own])
        below = 1 - _placements(scores[~is_own], scores[is_own])
        areas.append(above.mean())
        effects[is_own] += (above - areas[-1]) / len(above)
        effects[~is_own] += (below - areas[-1]) / len(below)
    return (float(np.mean(areas)), float(np.square(effects / len(areas)).sum())) if areas else None


def _placements(values: Array, others: Array) -> Array:
    """The share of the others that each value is above. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2 / len(others)


def measure(names: Sequence[str], probabilities: Array, predictions: Array, labels: Array) -> dict[str, Any]:
    """`names` has the classes that the model lacks too."""
    right, samples, given = _counts(predictions, labels, len(names))
    sizes = samples[samples > 0]
    recalls, worth = right[samples > 0] / sizes, len(sizes) ** 2 / (1 / sizes).sum()
    figures = {
        "balanced_accuracy": (recalls.mean(), (recalls * (1 - recalls) / sizes).sum() / len(sizes) ** 2),
        "macro_f1": macro_f1(predictions, labels),
        "auroc": auroc(probabilities, labels),
    }
    accuracy = float(right.sum() / len(labels))
    intervals = {"accuracy": wilson(accuracy, len(labels))}
    intervals |= {name: as_share(found[0], found[1], worth) for name, found in figures.items() if found}
    confusion = None
    if (count := len(names)) <= MOST_CONFUSED:
        confusion = np.bincount(labels * count + predictions, minlength=count**2).reshape(count, -1).tolist()
    return {
        "accuracy": accuracy,
        **{name: found and float(found[0]) for name, found in figures.items()},
        "per_class": {
            name: _of_class(*map(int, x)) for name, *x in zip(names, right, samples, given, strict=True)
        },
        "confusion": confusion,
        "intervals": intervals,
    }


def _of_class(right: int, samples: int, given: int) -> dict[str, Any]:
    shares = {"precision": given, "recall": samples}
    intervals: dict[str, Interval] = {name: wilson(right / n, n) for name, n in shares.items() if n}
    return {
        **{name: right / n if n else None for name, n in shares.items()},
        "f1": 2 * right / (samples + given) if samples + given else None,
        "support": samples,
        "intervals": intervals,
    }
