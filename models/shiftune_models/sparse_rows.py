"""Rows that are mostly zeros, as ragged samples. Each is the bytes of its other cells' columns and values."""

from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CELL = np.dtype([("column", "<i4"), ("value", "<f4")])


def sparse_rows(matrix: "csr_array") -> Array:
    cells = np.empty(matrix.nnz, _CELL)
    cells["column"] = matrix.indices
    cells["value"] = matrix.data
    return np.fromiter(np.split(cells.view(np.uint8), _CELL.itemsize * matrix.indptr[1:-1]), object)


def columns_between(rows: Array, start: int, stop: int) -> "csr_array":
    from scipy.sparse import csr_array  # slow to import

    cells = np.frombuffer(b"".join(rows), _CELL)
    ends = np.cumsum([0, *(len(row) // _CELL.itemsize for row in rows)], dtype=np.int32)
    return csr_array((cells["value"], cells["column"], ends), (len(rows), 2**31 - 1))[:, start:stop]


class DenseView:
    """Shows the first columns of sparse rows as an array. Only the rows that are indexed take memory."""

    def __init__(self, rows: Array, width: int) -> None:
        self._rows = rows
        self.shape = len(rows), width
        self.nbytes = 4 * len(rows) * width

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Array:
        if isinstance(index, int | np.integer):
            return self[[index]][0]
        return columns_between(self._rows[index], 0, self.shape[1]).toarray()
