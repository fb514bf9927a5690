"""Extremely randomised trees as plain arrays, so that a stored model needs no pickle."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_LEAST_VOTE = 1e-3  # A class that no tree names is still possible.
_ROWS_AT_ONCE = 512  # Their paths through all trees fit the processor's cache.


def rounded_down(thresholds: Array) -> Array:
    """Return float32 thresholds that part float32 values in the same way."""
    near = thresholds.astype(np.float32)
    return np.where(near <= thresholds, near, np.nextafter(near, np.float32(-np.inf)))


@dataclass(frozen=True)
class ForestHead:
    """It gives the trees' mean value, or the logarithm of their mean vote for each class.

    The nodes of all trees lie in one row, depth first, so a split's left child is the next node.
    """

    roots: Array
    columns: Array  # that each node splits on, or a negative number at a leaf
    thresholds: Array  # A value above it goes right.
    rights: Array
    # These three are a sparse matrix of each node's outputs, in which only leaves have entries.
    starts: Array
    outputs: Array
    values: Array
    width: Array  # It holds the number of classes, or 1 for a regression.

    def logits(self, seen: Array) -> Array:
        table = csr_array((self.values, self.outputs, self.starts), (len(self.columns), self.width.item()))
        trees = len(self.roots)
        means = np.empty((len(seen), table.shape[1]))
        for start in range(0, len(seen), _ROWS_AT_ONCE):
            chunk = slice(start, start + _ROWS_AT_ONCE)
            found = table[self._leaves(seen[chunk])]
            cells = found.data.astype(np.float64), found.indices, found.indptr[::trees]
            means[chunk] = csr_array(cells, means[chunk].shape).toarray() / trees  # It sums a row's trees.
        return means if self.width == 1 else np.log(means + _LEAST_VOTE)

    def _leaves(self, seen: Array) -> Array:
        """Return the leaf that the first row reaches in each tree, then those of the second, and so on."""
        cells = seen.astype(np.float32).ravel()
        leaves = np.empty(len(seen) * len(self.roots), self.roots.dtype)
        paths, nodes = np.arange(len(leaves)), np.tile(self.roots, len(seen))
        rows = paths // len(self.roots) * seen.shape[1]
        while len(paths):
            leaves[paths] = nodes
            columns = self.columns.take(nodes)
            going = np.flatnonzero(columns >= 0)
            paths, nodes, rows = paths.take(going), nodes.take(going), rows.take(going)
            goes_right = cells.take(rows + columns.take(going)) > self.thresholds.take(nodes)
            nodes = np.where(goes_right, self.rights.take(nodes), nodes + 1)
        return leaves

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        every, is_split = np.arange(len(self.columns)), self.columns >= 0
        trees = np.searchsorted(self.roots, every, side="right") - 1
        own = every - self.roots[trees]
        leaves = np.repeat(every, np.diff(self.starts))
        table = {
            "nodes_treeids": trees,
            "nodes_nodeids": own,
            "nodes_modes": np.where(is_split, "BRANCH_LEQ", "LEAF"),
            "nodes_featureids": self.columns * is_split,
            "nodes_values": self.thresholds,
            "nodes_truenodeids": (own + 1) * is_split,
            "nodes_falsenodeids": (self.rights - self.roots[trees]) * is_split,
            "target_treeids": trees[leaves],
            "target_nodeids": own[leaves],
            "target_ids": self.outputs,
            "target_weights": self.values,
        }
        means = nodes.add(
            "TreeEnsembleRegressor",
            seen,
            domain="ai.onnx.ml",
            n_targets=self.width.item(),
            aggregate_function="AVERAGE",
            **{name: values.tolist() for name, values in table.items()},
        )
        if self.width == 1:
            return means
        return nodes.add("Log", nodes.add("Add", means, nodes.constant(_LEAST_VOTE, np.float32)))
