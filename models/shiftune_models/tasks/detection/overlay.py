"""Boxes, drawn over their picture."""

import numpy as np
from PIL import Image, ImageDraw

from shiftune_models.tasks.detection.boxes import Boxes
from shiftune_models.tasks.overlays import Overlay, colour_of


def draw_boxes(boxes: Boxes, size: tuple[int, int]) -> Overlay:
    """Outline each box in its class's colour. A dark rim shows it on a picture of that colour."""
    layer = Image.new("RGBA", size[::-1])
    pen = ImageDraw.Draw(layer)
    scaled = boxes.corners.reshape(-1, 2, 2) * np.divide(size, boxes.size)[::-1]
    for (first, last), number in zip(np.sort(scaled, axis=1), boxes.classes.tolist(), strict=True):
        pen.rectangle([*first - 1, *last + 1], outline=(0, 0, 0, 160), width=4)
        pen.rectangle([*first, *last], outline=colour_of(number), width=2)
    return Overlay(np.asarray(layer), {n: colour_of(n) for n in boxes.classes.tolist()})
