"""The types of data in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]  # of one sample
OpenArray = Callable[[str], Array]  # opens a stored array by its digest


def unit_rows(rows: Array) -> Array:
    """Scale each row to length 1. A row of zeros stays as it is."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def ragged(rows: Sequence[Array]) -> Array:
    """Join samples of unequal length, such as texts, as an array of objects. Each is a row of bytes."""
    return np.fromiter(rows, object, len(rows))
