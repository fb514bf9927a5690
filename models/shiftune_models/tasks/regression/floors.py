"""Whether labels show that they cannot be negative. That they happen to be positive does not."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.intervals import wilson

_LEAST_ZEROS = 0.02  # of the labels
_LEAST_NEAR = 0.11  # Labels that are spread evenly from zero have 0.09 near it.


def pile_up_at_zero(values: Array) -> bool:
    """Return whether none is negative, and many are zero or they grow denser towards it, beyond chance."""
    if values.min() < 0:
        return False
    near = values <= np.quantile(values, 0.9) / 10
    zeros, nearly = (wilson(float(np.mean(x)), len(values))[0] for x in (values == 0, near))
    return zeros > _LEAST_ZEROS or nearly > _LEAST_NEAR
