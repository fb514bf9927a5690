"""Average precision as COCO measures it, and each picture's F1."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.detection.boxes import Boxes, areas, intersections, partners
from shiftune_models.tasks.intervals import TAIL, wilson
from shiftune_models.tasks.parts import Metrics
from shiftune_models.tasks.strata import or_ones

_OVERLAPS = {"ap50": np.array([0.5]), "map": np.linspace(0.5, 0.95, 10)}
_RECALLS = np.linspace(0, 1, 101)
_MOST_DETECTIONS = 100  # of a class in a picture
_DRAWS = 200


def judged(found: Boxes, truth: Boxes, overlaps: Array) -> tuple[Array, Array]:
    """Return which of the boxes, best first, are hits, and which count at all, at each least overlap."""
    hits = partners(found, truth, overlaps) >= 0
    if not len(truth.crowds):
        return hits, np.ones_like(hits)
    corners = found.corners.astype(np.float64)
    within = intersections(corners, truth.crowds) / np.maximum(areas(corners), 1e-12)[:, None]
    most = (within * np.equal.outer(found.classes, truth.crowd_classes)).max(axis=1)
    return hits, hits | (most < overlaps[:, None])


def _counted(found: Boxes, truth: Boxes) -> Boxes:
    """Return the best 100 of each class, as COCO does, or all of a class that has more objects than that."""
    found = found.best_first()
    kept = np.ones(len(found.classes), bool)
    for number in np.flatnonzero(np.bincount(found.classes) > _MOST_DETECTIONS):
        if (truth.classes == number).sum() <= _MOST_DETECTIONS:
            kept[np.flatnonzero(found.classes == number)[_MOST_DETECTIONS:]] = False
    return found if kept.all() else found.only(kept)


class Ranking:
    """All boxes of some pictures, judged once, so that the pictures can then be weighted in many ways."""

    def __init__(self, outputs: Array, labels: Array, overlaps: Array) -> None:
        every = [_counted(found, truth) for found, truth in zip(outputs, labels, strict=True)]
        verdicts = [judged(found, truth, overlaps) for found, truth in zip(every, labels, strict=True)]
        classes, pictures = _classes_and_pictures(every)
        order = np.lexsort((-np.concatenate([own.scores for own in every]), classes))
        self._pictures = pictures[order]
        self._hits, self._counts = (np.hstack(own)[:, order] for own in zip(*verdicts, strict=True))
        self._true_classes, self._true_pictures = _classes_and_pictures(labels)
        self._starts = classes[order].searchsorted(np.arange(self._true_classes.max(initial=-1) + 2))

    def precisions(self, weights: Array) -> dict[int, Array]:
        """Return the AP at each overlap, for each class that has objects."""
        objects = np.bincount(self._true_classes, weights[self._true_pictures])
        found = {}
        for number in np.flatnonzero(objects).tolist():
            rows = slice(*self._starts[number : number + 2])
            own = weights[self._pictures[rows]]
            each = zip(self._hits[:, rows], self._counts[:, rows], strict=True)
            found[number] = np.array([_precision(own * x, own * y, objects[number]) for x, y in each])
        return found

    def mean(self, weights: Array) -> Array:
        """Return the mean over classes at each overlap. With no object at all, any box is a mistake."""
        each = list(self.precisions(weights).values())
        return np.mean(each, axis=0) if each else 1.0 * (self._counts @ weights[self._pictures] == 0)


def _classes_and_pictures(every: Sequence[Boxes] | Array) -> tuple[Array, Array]:
    classes = [own.classes for own in every]
    return np.concatenate(classes).astype(int), np.repeat(np.arange(len(every)), [*map(len, classes)])


def _precision(hits: Array, counts: Array, objects: float) -> float:
    """Return the mean, over 101 recalls, of the best precision at that recall or a higher one."""
    rows = np.flatnonzero(hits)
    right = np.cumsum(hits[rows])
    best = np.maximum.accumulate((right / np.cumsum(counts)[rows])[::-1])[::-1]
    recalls = right / objects
    recalls[recalls > 1 - 1e-12] = 1  # Sums of weights depend on their order.
    return float(np.append(best, 0)[recalls.searchsorted(_RECALLS)].mean())


class AveragePrecision(Metrics):
    primary_name = "ap50"
    names = pooled = ("ap50", "map")

    def sample_scores(self, predictions: Array, labels: Array) -> Array:
        """Return each picture's F1 at an IoU of 0.5. Finding nothing where there is nothing scores 1."""
        scores = []
        for found, truth in zip(predictions, labels, strict=True):
            hits, counts = judged(found.best_first(), truth, _OVERLAPS["ap50"])
            boxes = counts.sum() + len(truth.classes)
            scores.append(2 * hits.sum() / boxes if boxes else 1.0)
        return np.array(scores)

    def primary(
        self, predictions: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        return self.score(self.primary_name, predictions, labels, weights)

    def score(self, metric: str, outputs: Array, labels: Array, weights: Array | None = None) -> float:
        return self.reweighted(metric, outputs, labels)(or_ones(weights, labels))

    def reweighted(self, metric: str, outputs: Array, labels: Array) -> Callable[[Array], float]:
        ranking = Ranking(outputs, labels, _OVERLAPS.get(metric, _OVERLAPS[self.primary_name]))
        return lambda weights: float(ranking.mean(weights).mean())

    def report(
        self, outputs: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        ranking, weights = Ranking(outputs, labels, _OVERLAPS["map"]), or_ones(weights, labels)
        draws = np.random.default_rng(0).exponential(size=(_DRAWS, len(labels)))
        drawn = [_figures(ranking.mean(weights * own)) for own in draws]
        figures = _figures(ranking.mean(weights))
        objects = np.bincount(_classes_and_pictures(labels)[0])
        intervals = {}
        for name, value in figures.items():
            low, high = np.quantile([own[name] for own in drawn], [TAIL, 1 - TAIL]).tolist()
            # Drawing from a few pictures that are all right would claim certainty.
            lowest, highest = wilson(value, max(objects.sum(), 1))
            intervals[name] = [min(low, lowest), max(high, highest)]
        per_class = {
            self._name(number): _figures(own) | {"support": int(objects[number]), "intervals": {}}
            for number, own in ranking.precisions(weights).items()
        }
        return figures | {"intervals": intervals, "per_class": per_class}

    def summary(self, report: Mapping[str, Any], samples: str) -> str:
        return f"Its AP50 is {report['ap50']:.2%} and its mAP {report['map']:.2%}, on {samples}."

    def beside_chance(self, balanced_score: float, chance: float) -> tuple[str, str]:
        return f"{balanced_score:.0%} AP50", f"another picture's boxes have {chance:.0%}"

    def _name(self, number: int) -> str:
        classes = self.labels.classes
        return classes[number] if number < len(classes) else f"class {number}"


def _figures(precisions: Array) -> dict[str, float]:
    return {"ap50": float(precisions[0]), "map": float(precisions.mean())}
