"""Boosted trees, read from LightGBM's text format. LightGBM itself takes seconds to import."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.inference.trees import HeadOfTrees, Trees, rounded_down

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes


def _numbers(text: str, key: str, kind: type = np.intp) -> Array:
    """Return the numbers that follow this key, for one tree after another."""
    return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), kind)


def _read(text: str) -> tuple[Trees, Array, int]:
    """Return the trees, each node's value, and how many trees a round has.

    In the text, a tree's splits are numbered as they were made, and its leaf n is written as -1 - n.
    """
    if "\nend of trees" not in text:
        raise ValueError("the trees are cut short")
    splits = _numbers(text, "num_leaves") - 1
    sizes = 2 * splits + 1
    roots, every = sizes.cumsum() - sizes, np.arange(sizes.sum())
    is_split = every < (roots + splits).repeat(sizes)
    columns, thresholds = np.zeros(len(every), np.intp), np.zeros(len(every), np.float32)
    columns[is_split] = _numbers(text, "split_feature")
    thresholds[is_split] = rounded_down(_numbers(text, "threshold", np.float64))
    children = np.column_stack([every, every])
    for side, key in enumerate(("left_child", "right_child")):
        written = _numbers(text, key)
        places = np.where(written < 0, splits.repeat(splits) - 1 - written, written)
        children[is_split, side] = roots.repeat(splits) + places
    if (children[is_split] <= every[is_split, None]).any() or children.max() >= len(every):
        raise ValueError("a split leads nowhere")
    values = np.zeros(len(every))
    values[~is_split] = _numbers(text, "leaf_value", np.float64)
    return (
        Trees(roots, columns, thresholds, children),
        values,
        _numbers(text, "num_tree_per_iteration").item(),
    )


@dataclass
class TreeHead(HeadOfTrees):
    text: Array  # bytes
    offsets: Array | None = None  # They are added to its logits.

    def __post_init__(self) -> None:
        try:
            self._parts = _read(self.text.tobytes().decode())
        except ValueError as error:
            raise RuntimeError(str(error)) from None

    @cached_property
    def trees(self) -> Trees:
        return self._parts[0]

    def logits_at(self, leaves: Array) -> Array:
        _, values, each_round = self._parts
        found = np.zeros((max(each_round, 2), leaves.shape[1]))  # A lone logit is the second of two.
        by_round = values.take(leaves).reshape(len(leaves) // each_round, each_round, leaves.shape[1])
        by_round.sum(axis=0, out=found[-each_round:])
        return np.ascontiguousarray(found.T if self.offsets is None else found.T + self.offsets)

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        trees, values, each_round = self._parts
        leaves = np.flatnonzero(trees.children[:, 0] == trees.children[:, 1])
        numbers = np.searchsorted(trees.roots, leaves, "right") - 1
        entries = leaves, numbers % each_round + (each_round == 1), values[leaves]
        more = {} if self.offsets is None else {"base_values": self.offsets.tolist()}
        return trees.to_onnx(nodes, seen, entries, n_targets=max(each_round, 2), **more)
