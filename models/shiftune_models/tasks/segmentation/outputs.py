"""A segmenter's outputs, which are its masks, each with a certainty."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.overlays import DrawOverlay
from shiftune_models.tasks.parts import OutputFormat
from shiftune_models.tasks.segmentation.legends import Legend
from shiftune_models.tasks.segmentation.mask import Mask
from shiftune_models.tasks.segmentation.overlay import draw_mask
from shiftune_models.tasks.segmentation.writing import MaskWriter

if TYPE_CHECKING:
    from onnx import GraphProto

_MOST_NAMED = 3
_LEAST_AGREEMENT = 0.995  # of the pixels


class MaskOutputs(OutputFormat):
    def __init__(self, legend: Legend) -> None:
        self.classes = legend.classes
        self._legend = legend

    @property
    def writer(self) -> MaskWriter:
        return MaskWriter(self._legend)

    @property
    def overlay(self) -> DrawOverlay:
        return draw_mask

    def predict(self, outputs: Array) -> Array:
        return outputs

    def certainty(self, outputs: Array) -> Array:
        return np.array([mask.certainty for mask in outputs], np.float32)

    def columns(self, outputs: Array) -> dict[str, Array]:
        return {
            "classes": np.array([*map(self._largest, outputs)], object),
            "confidence": self.certainty(outputs),
        }

    def whole_columns(self, outputs: Array) -> dict[str, Array]:
        return {"mask": np.array([*map(self._png, outputs)], object), **self.columns(outputs)}

    def _png(self, mask: Mask) -> str:
        """Return in base64 the picture that `predict` would write."""
        content = io.BytesIO()
        self.writer.image(mask).save(content, "png")
        return base64.b64encode(content.getvalue()).decode()

    def _largest(self, mask: Mask) -> str:
        """Name the classes that cover most of it."""
        shares = mask.areas(len(self.classes)) / np.prod(mask.size)
        order = np.argsort(-shares, kind="stable")[:_MOST_NAMED]
        return "; ".join(f"{self.classes[n]} {shares[n]:.1%}" for n in order if shares[n])

    def average(self, parts: Iterable[Array], shares: Sequence[float] = ()) -> Array:
        """Return each pixel's vote. Masks are small as they are kept, so all the models' fit in memory."""
        every = list(parts)
        weights = np.array(shares or [1.0] * len(every), np.float32)
        return _masks([_vote(masks, weights / weights.sum()) for masks in zip(*every, strict=True)])

    def to_arrays(self, outputs: Array) -> dict[str, Array]:
        return {
            "masks": np.frombuffer(b"".join(mask.content for mask in outputs), np.uint8),
            "ends": np.cumsum([len(mask.content) for mask in outputs], dtype=np.int64),
            "sizes": np.array([mask.size for mask in outputs], np.int32),
            "certainty": np.array([mask.certainty for mask in outputs], np.float64),
        }

    def from_arrays(self, arrays: Mapping[str, Array]) -> Array:
        contents = np.split(arrays["masks"], arrays["ends"])
        every = zip(arrays["sizes"].tolist(), contents, arrays["certainty"].tolist(), strict=False)
        return _masks([Mask((height, width), x.tobytes(), sure) for (height, width), x, sure in every])

    def add_to_onnx(self, graph: "GraphProto") -> None:
        from shiftune_models.io.onnx_nodes import typed

        graph.output.append(typed("mask", np.uint8, ["height", "width"]))

    def agree_with_onnx(self, outputs: Array, exported: Mapping[str, Array]) -> bool:
        """Where two classes are all but tied, the last digits decide."""
        ours, theirs = outputs[0].array(), exported["mask"]
        return ours.shape == theirs.shape and bool(np.mean(ours == theirs) >= _LEAST_AGREEMENT)


def _masks(masks: Sequence[Mask]) -> Array:
    return np.fromiter(masks, object, len(masks))


def _vote(masks: Sequence[Mask], shares: Array) -> Mask:
    """Return the class with the largest share at each pixel. A tie goes to the lower class."""
    voted = masks[0].array().copy()
    is_split = np.zeros(voted.shape, bool)
    for mask in masks[1:]:
        is_split |= mask.array() != voted
    if is_split.any():  # Most pixels need no count.
        ballots = np.stack([mask.array()[is_split] for mask in masks])
        named = np.flatnonzero(np.bincount(ballots.ravel()))
        voted[is_split] = named[np.argmax([(shares @ (ballots == x)).round(5) for x in named], axis=0)]
    return Mask.of(voted, float(shares @ [mask.certainty for mask in masks]))
