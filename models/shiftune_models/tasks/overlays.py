"""How a prediction that has a place in a picture is drawn over it."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shiftune_models.arrays import Array

Colour = tuple[int, int, int]
# The first are rare in photographs, and stay apart for the colour-blind.
_COLOURS: tuple[Colour, ...] = (
    *((255, 225, 25), (0, 229, 255), (240, 50, 230), (60, 220, 75), (0, 70, 255), (255, 120, 0)),
    *((230, 25, 75), (255, 255, 255), (130, 30, 180), (0, 128, 128), (255, 190, 212), (128, 100, 0)),
)
_GOLDEN = 0.618  # Steps of this share of the hues never come back to one.


def colour_of(number: int) -> Colour:
    if number < len(_COLOURS):
        return _COLOURS[number]
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.5 + number % 2 / 2, 1 - number % 3 / 5)
    return round(255 * red), round(255 * green), round(255 * blue)


@dataclass(frozen=True)
class Overlay:
    pixels: Array  # RGBA bytes
    colours: dict[int, Colour | None]  # of the classes that it shows. None is for one that is left clear.


DrawOverlay = Callable[[Any, tuple[int, int]], Overlay]  # of one prediction, at a height and a width
