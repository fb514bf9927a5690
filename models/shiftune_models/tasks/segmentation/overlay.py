"""A mask, drawn over its picture."""

import numpy as np

from shiftune_models.tasks.overlays import Overlay, colour_of
from shiftune_models.tasks.segmentation.mask import Mask

_FILL, _EDGE = 110, 230  # opacities


def draw_mask(mask: Mask, size: tuple[int, int]) -> Overlay:
    """Tint each class but the first, which is usually the background. Edges show thin things."""
    classes = mask.resized(size)
    colours = {n: colour_of(n) if n else None for n in np.unique(classes).tolist()}
    around = np.pad(classes, 1, "edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    opacity = np.where((classes != np.array(neighbours)).any(axis=0), _EDGE, _FILL) * (classes > 0)
    palette = np.array([colour_of(n) for n in range(max(colours) + 1)])
    return Overlay(np.dstack([palette[classes], opacity]).astype(np.uint8), colours)
