"""Samples of unequal length, such as texts: an array of objects, each a row of bytes. None is padded."""

from collections.abc import Sequence

import numpy as np

from shiftune_models.arrays import Array

PACKED = np.dtype([("ragged", np.uint8)])  # marks a file that holds the count, each row's end, and the rows


def ragged(rows: Sequence[Array]) -> Array:
    return np.fromiter(rows, object, len(rows))


def index_of(sizes: Sequence[int]) -> bytes:
    """What comes before the rows."""
    return np.array([len(sizes), *np.cumsum(sizes)], np.int64).tobytes()


def packed(rows: Array) -> Array:
    return np.frombuffer(b"".join([index_of([*map(len, rows)]), *rows]), PACKED)


def unpacked(stored: Array) -> Array:
    content = stored.view(np.uint8)
    start = 8 * (1 + int(content[:8].view(np.int64)[0]))
    return ragged(np.split(content[start:], content[8:start].view(np.int64)[:-1]))


def stacked(rows: Sequence[Array]) -> Array:
    """Join rows of features. Rows of bytes are ragged, even if these happen to have one length."""
    return ragged(rows) if rows[0].dtype == np.uint8 else np.stack(rows)
