"""Labels as numbers. They are standardised, and only the user sees their own units."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.parts import Labels, TypedLabels
from shiftune_models.tasks.regression.reading import read_values

_FARTHEST_ORIGIN = 6  # in deviations. Labels farther from 0 hardly show whether they grow by factors.


@dataclass(frozen=True)
class Scale:
    """What was measured on the labels, in the user's units."""

    mean: float
    deviation: float
    edges: tuple[float, ...]  # between the strata
    lowest: float
    highest: float
    typed_unit: str = ""
    floor: float | None = 0.0  # It holds only if no label lies below it.


@dataclass(frozen=True)
class NumberLabels(Labels):
    """The strata are ranges that hold equally many of the source's labels."""

    stratum_word = "range"

    scale: Scale

    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        return self._standardised(read_values(typed, self.scale.typed_unit)[0])

    def write(self, label: float) -> str:
        scale = self.scale
        value = round(label * scale.deviation + scale.mean, 10 - int(np.log10(scale.deviation)))
        return np.format_float_positional(value + 0.0, 15, fractional=False, trim="-")

    @property
    def strata(self) -> tuple[str, ...]:
        return tuple(f"{low} to {high}" for low, high in pairwise(self._written_edges()))

    @property
    def titles(self) -> tuple[str, ...]:
        """The outer ranges also take whatever lies beyond the source's labels."""
        inner = self._written_edges()[1:-1]
        return (f"up to {inner[0]}", *self.strata[1:-1], f"above {inner[-1]}") if inner else ("all",)

    def stratify(self, labels: Array) -> Array:
        return np.searchsorted(self._standardised(self.scale.edges), labels)

    def describe(self, labels: Array) -> str:
        lowest, *_, highest = self._written_edges()
        return f"Its labels are numbers from {lowest} to {highest}, so this is regression."

    @property
    def least_value(self) -> float:
        """Return the floor in the user's units, or minus infinity if none holds."""
        floor = self.scale.floor
        return floor if floor is not None and self.scale.lowest >= floor else -np.inf

    @property
    def least(self) -> float | None:
        """Return the encoded floor, if it holds."""
        return float(self._standardised(self.least_value)) if np.isfinite(self.least_value) else None

    @property
    def zero(self) -> float | None:
        """Return the floor, or else the lowest label, so that the origin of the scale cannot matter."""
        return float(self._standardised(self.scale.lowest)) if self.scale.floor is None else self.least

    def origin(self, labels: Array) -> float | None:
        origin = float(self._standardised(0))
        return origin if -_FARTHEST_ORIGIN < origin <= labels.min() else None

    def _standardised(self, values: Any) -> Array:
        return (np.asarray(values, np.float64) - self.scale.mean) / self.scale.deviation

    def _written_edges(self) -> list[str]:
        """Return the strata's ends with six digits, or with as many as it takes to tell them apart."""
        lowest, highest = self.scale.lowest, self.scale.highest
        size = max(abs(lowest), abs(highest)) / (highest - lowest)
        digits = 6 if size < 1e4 else min(4 + int(np.log10(size)), 17)
        return [f"{value:.{digits}g}" for value in (lowest, *self.scale.edges, highest)]
