"""The types of data in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]  # of one sample
OpenArray = Callable[[str], Array]  # by digest


def unit_rows(rows: Array) -> Array:
    """A row of zeros stays as it is."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
