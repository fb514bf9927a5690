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


def cells_between(rows: Array, start: int, stop: int) -> tuple[Array, Array, Array]:
    """Return the row, the column and the value of each cell in these columns, which count from `start`."""
    cells = np.frombuffer(b"".join(rows), _CELL)
    owners = np.repeat(np.arange(len(rows), dtype=np.int32), [len(row) // _CELL.itemsize for row in rows])
    kept = (cells["column"] >= start) & (cells["column"] < stop)
    return owners[kept], cells["column"][kept] - start, cells["value"][kept]


class DenseView:
    """The first columns of sparse rows. Indexing it gives an array, so only the rows in use take memory."""

    def __init__(self, rows: Array, width: int) -> None:
        self._rows = rows
        self.shape = len(rows), width
        self.nbytes = 4 * len(rows) * width

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Array:
        if isinstance(index, int | np.integer):
            return self[[index]][0]
        rows = self._rows[index]
        dense = np.zeros((len(rows), self.shape[1]), np.float32)
        owners, columns, values = cells_between(rows, 0, self.shape[1])
        dense[owners, columns] = values
        return dense
