"""The types of data in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]  # of one sample
OpenArray = Callable[[str], Array]  # opens a stored array by its digest
T = TypeVar("T")


def unit_rows(rows: Array) -> Array:
    """Scale each row to length 1. A row of zeros stays as it is."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def softmax(logits: Array) -> Array:
    """Return each row's probabilities. SciPy takes a quarter of a second to import."""
    if logits.shape[1] < 8:  # NumPy is slow along short rows, and adds so few in the same order either way.
        logits = np.asfortranarray(logits)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.ascontiguousarray(powers / powers.sum(axis=1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def ragged(rows: Sequence[Array]) -> Array:
    """Join samples of unequal length, such as texts, as an array of objects. Each is a row of bytes."""
    return np.fromiter(rows, object, len(rows))


def under(prefix: str, state: Mapping[str, T]) -> dict[str, T]:
    """Return the entries whose names have this prefix, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


def arrays_in(parts: Mapping[str, Any]) -> dict[str, Array]:
    """Return the arrays that these dataclasses hold, named so that `under` finds each one's again."""
    held = (
        (f"{name}.{x.name}", getattr(part, x.name))
        for name, part in parts.items()
        if part
        for x in fields(part)
    )
    return {key: values for key, values in held if isinstance(values, np.ndarray)}
