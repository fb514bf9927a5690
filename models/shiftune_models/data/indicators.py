"""Named measurements of samples, such as a column or a photo's brightness, by which two domains compare."""

from dataclasses import dataclass

from shiftune_models.arrays import Array


@dataclass(frozen=True)
class Indicator:
    name: str
    is_column: bool = False  # the user knows it by that name
    is_ordered: bool = True  # its first value can be said to be higher or lower


Indicators = dict[Indicator, Array]  # each has a row a sample, of one value or several
