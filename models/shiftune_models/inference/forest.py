"""Extremely randomised trees as plain arrays, so that a stored model needs no pickle."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.trees import HeadOfTrees, Trees

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_LEAST_VOTE = 1e-3  # A class that no tree names is still possible.
_MOST_IN_FULL = 8  # outputs


@dataclass(frozen=True)
class ForestHead(HeadOfTrees):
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
    def trees(self) -> Trees:
        every, is_split = np.arange(len(self.columns)), self.columns >= 0
        children = np.column_stack([every + is_split, np.where(is_split, self.rights, every)])
        roots, columns = (x.astype(np.intp) for x in (self.roots, self.columns.clip(0)))
        return Trees(roots, columns, self.thresholds, children)

    @cached_property
    def _table(self) -> Array:
        """Return each node's outputs in full. That is quicker to read, but too large for many classes."""
        table = np.zeros((len(self.columns), self.width.item()), np.float32)
        table[self._owners(), self.outputs] = self.values
        return table

    def _owners(self) -> Array:
        """Return the leaf that each entry of the sparse matrix belongs to."""
        return np.arange(len(self.columns)).repeat(np.diff(self.starts))

    def _sums(self, leaves: Array) -> Array:
        rows, width = leaves.shape[1], self.width.item()
        if width <= _MOST_IN_FULL:
            return self._table.take(leaves, axis=0).sum(axis=0, dtype=np.float64)
        firsts = self.starts.take(leaves.ravel())
        counts = self.starts.take(leaves.ravel() + 1) - firsts
        entries = np.arange(counts.sum()) + (firsts + counts - counts.cumsum()).repeat(counts)
        cells = np.tile(np.arange(rows) * width, len(leaves)).repeat(counts) + self.outputs.take(entries)
        return np.bincount(cells, self.values.take(entries), rows * width).reshape(rows, width)

    def logits_at(self, leaves: Array) -> Array:
        means = self._sums(leaves) / len(leaves)
        if means.shape[1] == 1:
            return means
        votes = np.log(means + _LEAST_VOTE)
        return votes if self.has_flags is None else votes - np.log(1 + _LEAST_VOTE - means)

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        entries = self._owners(), self.outputs, self.values
        means = self.trees.to_onnx(
            nodes, seen, entries, n_targets=self.width.item(), aggregate_function="AVERAGE"
        )
        if self.width == 1:
            return means
        votes = nodes.add("Log", nodes.add("Add", means, nodes.constant(_LEAST_VOTE, np.float32)))
        if self.has_flags is None:
            return votes
        against = nodes.add("Sub", nodes.constant(1 + _LEAST_VOTE, np.float32), means)
        return nodes.add("Sub", votes, nodes.add("Log", against))
