"""The parts of a simple regression that act beyond the range of its source."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes


def applied(nodes: "Nodes", operator: str, values: str, constant: Array | float) -> str:
    return nodes.add(operator, values, nodes.constant(constant, np.float64))


def _clipped(nodes: "Nodes", values: str, low: Array, high: Array) -> str:
    return applied(nodes, "Min", applied(nodes, "Max", values, low), high)


@dataclass(frozen=True)
class Trend:
    """It sums terms max(x, knot) * partner ** power. Trees go flat outside their data, and this does not."""

    low: Array  # Each column is clipped to these, so that a wild value gives no wild answer.
    high: Array
    columns: Array  # of each term
    knots: Array  # of each term. A knot at its column's `low` makes a line.
    partners: Array  # of each term: a second column,
    powers: Array  # which counts only where this is 1, and not 0
    coefficients: Array
    intercept: Array

    def terms(self, seen: Array) -> Array:
        clipped = seen.astype(np.float64).clip(self.low, self.high)
        return np.maximum(clipped[:, self.columns], self.knots) * clipped[:, self.partners] ** self.powers

    def __call__(self, seen: Array) -> Array:
        return self.terms(seen) @ self.coefficients + self.intercept

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        clipped = _clipped(nodes, nodes.cast(seen, np.float64), self.low, self.high)
        columns, partners = (
            nodes.add("Gather", clipped, nodes.constant(x, np.int64), axis=1)
            for x in (self.columns, self.partners)
        )
        hinges = applied(nodes, "Max", columns, self.knots)
        terms = nodes.add("Mul", hinges, applied(nodes, "Pow", partners, self.powers))
        total = applied(nodes, "MatMul", terms, self.coefficients[:, None])
        return nodes.cast(applied(nodes, "Add", total, self.intercept), np.float32)


@dataclass(frozen=True)
class Widening:
    """It says how much larger the errors are outside the source, which lies from `low` to `high`."""

    low: Array
    high: Array
    rate: Array  # The variance grows by this share of itself for each unit of squared distance,
    most: Array  # and by this share at most.

    def squared_distances(self, seen: Array) -> Array:
        return np.square(seen - seen.astype(np.float64).clip(self.low, self.high)).sum(axis=1)

    def __call__(self, seen: Array) -> Array:
        """Return the logarithm of the factor."""
        return np.log1p(np.minimum(self.rate * self.squared_distances(seen), self.most)) / 2

    def to_onnx(self, nodes: "Nodes", seen: str) -> str:
        wide = nodes.cast(seen, np.float64)
        outside = nodes.add("Sub", wide, _clipped(nodes, wide, self.low, self.high))
        squares = nodes.add("ReduceSumSquare", outside, nodes.constant([1], np.int64))
        growth = applied(nodes, "Min", applied(nodes, "Mul", squares, self.rate), self.most)
        factor = nodes.cast(nodes.add("Sqrt", applied(nodes, "Add", growth, 1.0)), np.float32)
        return nodes.add("Log", factor)
