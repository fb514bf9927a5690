"""A detector's outputs: every box that it considers, with a score. Its predictions are the confident ones."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.detection.boxes import Boxes, as_array, partners
from shiftune_models.tasks.detection.labels import DECIMALS, BoxLabels
from shiftune_models.tasks.detection.overlay import draw_boxes
from shiftune_models.tasks.detection.results import CocoResults
from shiftune_models.tasks.overlays import DrawOverlay
from shiftune_models.tasks.parts import OutputFormat

if TYPE_CHECKING:
    from onnx import GraphProto

CONFIDENT = 0.3
_SAME_OBJECT = 0.55  # the least IoU of two models' boxes that are fused
_MOST_SHOWN = 3
_SAME_BOX, _LEAST_AGREEMENT = 0.95, 0.9  # between a model and its export: an IoU, and a share of the boxes


@dataclass(frozen=True)
class ScoredBoxes(OutputFormat):
    labels: BoxLabels

    @property
    def overlay(self) -> DrawOverlay:
        return draw_boxes

    def predict(self, outputs: Array) -> Array:
        return as_array(own.only(own.scores >= CONFIDENT) for own in outputs)

    def certainty(self, outputs: Array) -> Array:
        """Return the F1 to expect if scores were chances, as if each picture had one more, certain object."""
        sure = [own.scores[own.scores >= CONFIDENT] for own in outputs]
        objects = np.array([own.scores.sum() for own in outputs])
        return np.array([2 * own.sum() + 2 for own in sure]) / (objects + [*map(len, sure)] + 2)

    def columns(self, outputs: Array) -> dict[str, Array]:
        """Return the confident boxes as JSON, with COCO's left, top, width and height, and their count."""
        predictions = self.predict(outputs)
        texts = np.array([*map(self._text, predictions)], object)
        return {"boxes": texts, "count": np.array([len(own.classes) for own in predictions], np.int64)}

    def whole_columns(self, outputs: Array) -> dict[str, Array]:
        """Return every box, as COCO results and ONNX do. The first `count` are the confident ones."""
        return self.columns(outputs) | {
            "boxes": np.array([self._text(x.best_first()) for x in outputs], object)
        }

    def _text(self, found: Boxes) -> str:
        rows = zip(found.classes.tolist(), found.extents(DECIMALS), found.scores.tolist(), strict=True)
        boxes = [{"label": self.labels.classes[n], "bbox": box, "score": round(x, 4)} for n, box, x in rows]
        return json.dumps(boxes, ensure_ascii=False)

    @property
    def writer(self) -> CocoResults:
        return CocoResults(self.labels)

    def add_to_onnx(self, graph: "GraphProto") -> None:
        from shiftune_models.io.onnx_nodes import typed

        graph.output.append(typed("boxes", np.float32, ["count", 4]))
        graph.output.extend([typed("scores", np.float32, ["count"]), typed("classes", np.int64, ["count"])])

    def agree_with_onnx(self, outputs: Array, exported: Mapping[str, Array]) -> bool:
        """A few boxes may differ, since the last digits decide which of two equal ones is dropped."""
        ours = outputs[0]
        theirs = Boxes(ours.size, exported["boxes"], exported["classes"], exported["scores"])
        (rows,) = partners(ours, theirs, [_SAME_BOX])
        shared = np.isclose(ours.scores[rows >= 0], theirs.scores[rows[rows >= 0]], atol=0.01).sum()
        return bool(shared + 1 >= _LEAST_AGREEMENT * max(len(ours.scores), len(theirs.scores)))

    def guesses(self, outputs: Array, row: int) -> list[str]:
        counts = Counter(self.predict(outputs[[row]])[0].classes.tolist())
        return [f"{self.labels.classes[n]}: {x}" for n, x in counts.most_common(_MOST_SHOWN)] or ["no object"]

    def average(self, parts: Iterable[Array], shares: Sequence[float] = ()) -> Array:
        """Return the weighted fusion of their boxes (Solovyev et al., 2021).

        A fused box takes at most one box of each model, so that neighbours in a crowd stay apart.
        """
        fused: list[Boxes] = []
        total = 0.0
        for part, share in zip(parts, shares or repeat(1.0), strict=bool(shares)):
            if share > 0:
                weighted = [replace(own, scores=share * own.scores.astype(np.float64)) for own in part]
                fused = [*map(_fused, fused, weighted)] if total else weighted
                total += share
        means = (replace(own, scores=own.scores / total).best_first() for own in fused)
        return as_array(_as_stored(own.size, own.corners, own.classes, own.scores) for own in means)

    def to_arrays(self, outputs: Array) -> dict[str, Array]:
        every = [_as_stored((0, 0), np.zeros((0, 4)), np.zeros(0), np.zeros(0))]
        every += [_as_stored(own.size, own.corners, own.classes, own.scores) for own in outputs]
        names = ("corners", "classes", "scores")
        return {name: np.concatenate([getattr(own, name) for own in every]) for name in names} | {
            "sizes": np.array([own.size for own in outputs], np.int64).reshape(-1, 2),
            "counts": np.array([len(own.classes) for own in outputs], np.int64),
        }

    def from_arrays(self, arrays: Mapping[str, Array]) -> Array:
        ends = np.cumsum(arrays["counts"])
        parts = (np.split(arrays[name], ends)[:-1] for name in ("corners", "classes", "scores"))
        return as_array(map(Boxes, map(tuple, arrays["sizes"].tolist()), *parts))


def _as_stored(size: tuple[int, int], corners: Array, classes: Array, scores: Array) -> Boxes:
    return Boxes(size, corners.astype(np.float32), classes.astype(np.int64), scores.astype(np.float32))


def _fused(earlier: Boxes, added: Boxes) -> Boxes:
    """Add one model's boxes. Scores add up, and corners are their mean by score."""
    added = added.best_first()
    rows = partners(added, earlier, [_SAME_OBJECT])[0]
    joining, new = added.only(rows >= 0), added.only(rows < 0)
    rows = rows[rows >= 0]
    corners, scores = earlier.corners.astype(np.float64), earlier.scores.copy()
    scores[rows] += joining.scores
    corners[rows] += (joining.corners - corners[rows]) * (joining.scores / scores[rows].clip(1e-12))[:, None]
    classes = np.concatenate([earlier.classes, new.classes])
    return Boxes(earlier.size, np.vstack([corners, new.corners]), classes, np.append(scores, new.scores))
