"""A picture's boxes. Labels, outputs and predictions are all arrays of these."""

from dataclasses import dataclass

from shiftune_models.arrays import Array


@dataclass(frozen=True, eq=False)
class Boxes:
    """They are in the upright picture's own pixels. A picture that holds nothing has no rows."""

    size: tuple[int, int]  # the picture's height and width
    corners: Array  # left, top, right and bottom
    classes: Array
    scores: Array  # A label's are 1.
