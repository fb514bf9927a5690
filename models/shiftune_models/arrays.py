"""The types of data in memory."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]  # of one sample
OpenArray = Callable[[str], Array]  # by digest
