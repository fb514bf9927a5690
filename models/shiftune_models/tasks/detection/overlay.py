"""Boxes, drawn over their picture."""

import numpy as np
from PIL import Image, ImageDraw

from shiftune_models.tasks.detection.boxes import Boxes
from shiftune_models.tasks.overlays import Overlay, colour_of


def draw_boxes(boxes: Boxes, size: tuple[int, int]) -> Overlay:
    """Outline each box in its class's colour, with a dark rim. Those that are less sure are fainter."""
    layer = Image.new("RGBA", size[::-1])
    pen = ImageDraw.Draw(layer)
    corners = np.sort(boxes.corners.reshape(-1, 2, 2), axis=1) * np.divide(size, boxes.size)[::-1]
    strengths = np.square(boxes.scores / boxes.scores.max(initial=1e-6))
    for row in np.argsort(strengths, kind="stable"):
        first, last = corners[row]
        colour = colour_of(int(boxes.classes[row]))
        pen.rectangle([*first - 1, *last + 1], outline=(0, 0, 0, int(160 * strengths[row])), width=4)
        pen.rectangle([*first, *last], outline=(*colour, int(255 * strengths[row])), width=2)
    return Overlay(np.asarray(layer), {n: colour_of(n) for n in boxes.classes.tolist()})
