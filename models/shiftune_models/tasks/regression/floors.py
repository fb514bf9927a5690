"""The value below which no label lies. That labels happen to be positive is no evidence of one."""

from collections.abc import Iterable

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.intervals import wilson
from shiftune_models.tasks.regression.labels import read_values

_LEAST_ZEROS = 0.02  # of the labels
_LEAST_NEAR = 0.11  # Labels that are spread evenly from zero have 0.09 near it.


def find_floor(labelled: Iterable[TypedLabels], stated: float | str) -> float | None:
    """Return the stated floor, or for `auto` 0 if the first labels pile up there and none is negative."""
    found = [(typed.path, read_values(typed)[0]) for typed in labelled]
    lowest, path = min((values.min(), path) for path, values in found)
    if isinstance(stated, str):
        return 0.0 if stated == "auto" and lowest >= 0 and pile_up_at_zero(found[0][1]) else None
    if lowest < stated:
        raise InputError(
            f"{path} has the label {lowest:g}, which is below data.label_floor, {stated:g}. Correct either."
        )
    return float(stated)


def pile_up_at_zero(values: Array) -> bool:
    """Return whether none is negative, and many are zero or they grow denser towards it, beyond chance."""
    if values.min() < 0:
        return False
    near = values <= np.quantile(values, 0.9) / 10
    zeros, nearly = (wilson(float(np.mean(x)), len(values))[0] for x in (values == 0, near))
    return zeros > _LEAST_ZEROS or nearly > _LEAST_NEAR
