"""Extremely randomised trees as plain arrays, so that a stored model needs no pickle."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_LEAST_VOTE = 1e-3  # A class that no tree names is still possible.
_ROWS_AT_ONCE, _PATHS_AT_ONCE = 4096, 32_768  # So many paths, and their few trees, fit the processor's cache.
_LEVELS_AT_ONCE = 4  # Setting aside the paths that have ended costs as much as a step.


def rounded_down(thresholds: Array) -> Array:
    """Return float32 thresholds that part float32 values in the same way."""
    near = thresholds.astype(np.float32)
    return np.where(near <= thresholds, near, np.nextafter(near, np.float32(-np.inf)))


@dataclass(frozen=True)
class ForestHead:
    """It gives the trees' mean value, the logarithm of their vote for each class, or each flag's log odds.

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
    has_flags: Array | None = None  # It is there if each output is a flag of its own.

    @cached_property
    def _table(self) -> csr_array:
        return csr_array((self.values, self.outputs, self.starts), (len(self.columns), self.width.item()))

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        """Return each node's column, and its two children in turn. A leaf is both of its own children."""
        every, is_split = np.arange(len(self.columns)), self.columns >= 0
        children = np.column_stack([every + is_split, np.where(is_split, self.rights, every)])
        return self.columns.clip(0).astype(np.intp), children.ravel()

    def logits(self, seen: Array) -> Array:
        trees, sums = len(self.roots), np.zeros((len(seen), self.width.item()))
        for start in range(0, len(seen), _ROWS_AT_ONCE):
            rows, own = seen[start:][:_ROWS_AT_ONCE].astype(np.float32), sums[start:][:_ROWS_AT_ONCE]
            for roots in np.array_split(self.roots, min(len(rows) * trees // _PATHS_AT_ONCE + 1, trees)):
                found = self._table[self._leaves(rows, roots).T.ravel()]
                cells = found.data.astype(np.float64), found.indices, found.indptr[:: len(roots)]
                own += csr_array(cells, own.shape).toarray()  # It sums a row's trees.
        if self.width == 1:
            return sums / trees
        votes = np.log(sums / trees + _LEAST_VOTE)
        return votes if self.has_flags is None else votes - np.log(1 + _LEAST_VOTE - sums / trees)

    def _leaves(self, rows: Array, roots: Array) -> Array:
        """Return the leaf that each row reaches, with a line for each of these trees."""
        (columns, children), cells = self._steps, rows.ravel()
        leaves = np.repeat(roots.astype(np.intp), len(rows))
        paths, nodes = np.arange(len(leaves)), leaves
        starts = np.tile(np.arange(len(rows)) * rows.shape[1], len(roots))
        while len(paths):
            for _ in range(_LEVELS_AT_ONCE):
                goes_right = cells.take(starts + columns.take(nodes)) > self.thresholds.take(nodes)
                nodes = children.take(2 * nodes + goes_right)
            leaves[paths] = nodes
            going = np.flatnonzero(self.columns.take(nodes) >= 0)
            paths, nodes, starts = paths.take(going), nodes.take(going), starts.take(going)
        return leaves.reshape(len(roots), -1)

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
        votes = nodes.add("Log", nodes.add("Add", means, nodes.constant(_LEAST_VOTE, np.float32)))
        if self.has_flags is None:
            return votes
        against = nodes.add("Sub", nodes.constant(1 + _LEAST_VOTE, np.float32), means)
        return nodes.add("Sub", votes, nodes.add("Log", against))
