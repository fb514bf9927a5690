"""Decision trees as plain arrays, and finding the leaves that rows reach in them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

# So many paths, and their few trees, fit the processor's cache.
_SWEPT_PATHS, _WALKED_PATHS = 262_144, 32_768
_FEWEST_ROWS_AT_ONCE = 512
_FEWEST_SWEPT_ROWS, _MOST_SWEPT_NODES = 32, 256
_LEVELS_AT_ONCE = 4  # Setting aside the paths that have ended costs as much as a step.


def rounded_down(thresholds: Array) -> Array:
    """Return float32 thresholds that part float32 values in the same way."""
    near = thresholds.astype(np.float32)
    return np.where(near <= thresholds, near, np.nextafter(near, np.float32(-np.inf)))


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees lie in one row, each before its children."""

    roots: Array
    columns: Array  # that each node splits on
    thresholds: Array  # A value above it goes right.
    children: Array  # a row for each node, of its left and its right. A leaf is both of its own children.

    @cached_property
    def _sizes(self) -> Array:
        return np.diff(self.roots, append=len(self.columns))

    @cached_property
    def _is_split(self) -> Array:
        return self.children[:, 0] != self.children[:, 1]

    def leaves(self, rows: Array) -> Array:
        """Return the leaf that each row reaches, with a line for each tree."""
        if len(rows) >= _FEWEST_SWEPT_ROWS and self._sizes.max() <= _MOST_SWEPT_NODES:
            return self._sweep(rows)
        starts = np.arange(len(rows)) * rows.shape[1]
        cells, step = rows.ravel(), max(_WALKED_PATHS // (len(rows) + 1), 1)
        groups = (self.roots[n : n + step] for n in range(0, len(self.roots), step))
        return np.concatenate([self.walk(cells, np.tile(starts, (len(x), 1)), x) for x in groups])

    def walk(self, cells: Array, starts: Array, roots: Array) -> Array:
        """Follow each path a level at a time. `starts` has where each tree's rows begin among the cells."""
        count = starts.shape[1]
        leaves = roots.repeat(count)
        paths, nodes, starts = np.arange(len(leaves)), leaves, starts.ravel()
        columns, thresholds, children = self.columns, self.thresholds, self.children.ravel()
        while len(paths):
            for _ in range(_LEVELS_AT_ONCE):
                goes_right = cells.take(starts + columns.take(nodes)) > thresholds.take(nodes)
                nodes = children.take(nodes + nodes + goes_right)
            leaves[paths] = nodes
            (going,) = self._is_split.take(nodes).nonzero()
            paths, nodes, starts = paths.take(going), nodes.take(going), starts.take(going)
        return leaves.reshape(len(roots), count)

    @cached_property
    def _turns(self) -> tuple[Array, Array, list[tuple[int, Array, Array, Array]]]:
        """Return the columns and thresholds of the distinct tests, and a turn for each place of a split.

        A turn has each tree's test at that place, how far on its left child lies, and its right from there.
        """
        keys = self.columns << 32 | self.thresholds.view(np.uint32)
        _, distinct, tests = np.unique(keys, return_index=True, return_inverse=True)
        turns = []
        for place in range(self._sizes.max()):
            nodes = self.roots + np.minimum(place, self._sizes - 1)
            if self._is_split[nodes].any():
                left, right = self.children[nodes].T
                to_left, to_right = (x.astype(np.uint8)[:, None] for x in (left - nodes, right - left))
                turns.append((place, tests[nodes], to_left, to_right))
        return self.columns[distinct], self.thresholds[distinct, None], turns

    def _sweep(self, rows: Array) -> Array:
        """Take the trees' splits in turn, and move on each path that stands at one.

        That takes more steps than a walk, but on bytes that lie side by side, so it is far quicker.
        """
        columns, thresholds, turns = self._turns
        goes_right = (np.ascontiguousarray(rows.T)[columns] > thresholds).view(np.uint8)
        places = np.zeros((len(self.roots), len(rows)), np.uint8)
        for place, tests, to_left, to_right in turns:
            moves = goes_right[tests]
            moves *= to_right
            moves += to_left
            moves *= (places == place).view(np.uint8)
            places += moves
        return places + self.roots[:, None]

    def to_onnx(self, nodes: "Nodes", seen: str, entries: tuple[Array, Array, Array], **more: Any) -> str:
        """Each of the `entries` has a leaf, one of the outputs, and what the leaf adds to that."""
        trees = np.arange(len(self.roots)).repeat(self._sizes)
        places = np.arange(len(trees)) - self.roots[trees]
        left, right = places[self.children].T * self._is_split
        leaves, outputs, values = entries
        table = {
            "nodes_treeids": trees,
            "nodes_nodeids": places,
            "nodes_modes": np.where(self._is_split, "BRANCH_LEQ", "LEAF"),
            "nodes_featureids": self.columns,
            "nodes_values": self.thresholds,
            "nodes_truenodeids": left,
            "nodes_falsenodeids": right,
            "target_treeids": trees[leaves],
            "target_nodeids": places[leaves],
            "target_ids": outputs,
            "target_weights": values,
        }
        lists = {name: values.tolist() for name, values in table.items()}
        return nodes.add("TreeEnsembleRegressor", seen, domain="ai.onnx.ml", **lists, **more)


class HeadOfTrees(ABC):
    @cached_property
    @abstractmethod
    def trees(self) -> Trees: ...

    @abstractmethod
    def logits_at(self, leaves: Array) -> Array:
        """Return the logits of rows that reach these leaves, of which each tree has a line."""

    def logits(self, seen: Array) -> Array:
        step = max(_SWEPT_PATHS // len(self.trees.roots), _FEWEST_ROWS_AT_ONCE)
        parts = (seen[n : n + step].astype(np.float32, copy=False) for n in range(0, len(seen) or 1, step))
        return np.concatenate([self.logits_at(self.trees.leaves(rows)) for rows in parts])


class Grove:
    """It walks the trees of several heads at once. With few rows, that takes hardly longer than one head."""

    def __init__(self, heads: Sequence[HeadOfTrees]) -> None:
        self._heads = heads
        parts = [head.trees for head in heads]
        self._counts = np.array([len(part.roots) for part in parts])
        self._lines = [slice(*ends) for ends in pairwise([0, *accumulate(self._counts.tolist())])]
        firsts = np.cumsum([0, *(len(part.columns) for part in parts[:-1])])
        self._firsts = firsts.repeat(self._counts)[:, None]
        shifted = (
            (part.roots + first, part.columns, part.thresholds, part.children + first)
            for part, first in zip(parts, firsts, strict=True)
        )
        self._trees = Trees(*map(np.concatenate, zip(*shifted, strict=True)))

    def logits(self, seen: Sequence[Array]) -> list[Array]:
        """Return each head's logits, given the same rows as each one sees them."""
        rows = np.concatenate(seen, axis=1)
        offsets = np.cumsum([0, *(own.shape[1] for own in seen[:-1])]).repeat(self._counts)
        starts = offsets[:, None] + np.arange(len(rows)) * rows.shape[1]
        leaves = self._trees.walk(rows.ravel(), starts, self._trees.roots) - self._firsts
        return [head.logits_at(leaves[own]) for head, own in zip(self._heads, self._lines, strict=True)]
