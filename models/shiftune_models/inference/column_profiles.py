"""What `drift` knows of a table besides its quantiles: the rows' order, and how its cells are filled."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column, ModelConfig
from shiftune_models.data.indicators import Indicators
from shiftune_models.data.missing_codes import is_code
from shiftune_models.data.rows import Rows, read_categories
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.io.cells import is_gap
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.validation.column_tests import Excerpt, GapProfile, ValueProfile

PROFILED_ROWS, FEWEST_ROWS = 3000, 8
_MOST_VALUES, _MOST_ROWS = 5_000_000, 20_000


class Reservoir:
    """A random sample of rows that arrive a few at a time."""

    def __init__(self, size: int) -> None:
        self._size, self._random = size, np.random.default_rng(0)
        self._parts: list[tuple[Array, Array, Array]] = []
        self.total = 0

    def add(self, values: Array) -> None:
        count = len(values)
        self._parts.append((self._random.random(count), self.total + np.arange(count), values))
        self.total += count
        if sum(len(keys) for keys, _, _ in self._parts) > 2 * self._size:
            self.rows()

    def rows(self) -> tuple[Array, Array]:
        """Return the rows' numbers and their values, in random order."""
        keys, numbers, values = map(np.concatenate, zip(*self._parts, strict=True))
        kept = np.argsort(keys)[: self._size]
        self._parts = [(keys[kept], numbers[kept], values[kept])]
        return numbers[kept], values[kept]


@dataclass(frozen=True)
class ColumnProfile:
    values: ValueProfile
    gaps: GapProfile | None = None  # an array has no cells to leave empty


class ColumnReader:
    """A reader collects one input's columns, ordered by its groups and times, or else by its rows."""

    def __init__(self, model: ModelConfig) -> None:
        self._columns, self._keys = model.columns, list[Array]()
        size = int(np.clip(_MOST_VALUES // np.prod(model.input_shape), PROFILED_ROWS, _MOST_ROWS))
        self._values, self._gaps = Reservoir(size), Reservoir(_MOST_ROWS)

    def add_page(self, page: Samples) -> None:
        self._keys.append(_sequence(page))
        for part in page.parts():
            if self._columns and isinstance(part, Rows):
                self._gaps.add(np.hstack([_gaps(part, column) for column in self._columns]))

    def add(self, indicators: Indicators) -> None:
        columns = [values for indicator, values in indicators.items() if indicator.is_column]
        if columns:
            self._values.add(np.hstack(columns))

    def values(self, positions: Sequence[int] | None = None) -> Excerpt | None:
        """Return those that were added. Given `positions`, they are only these of the pages' samples."""
        return self._in_order(self._values, positions)

    def gaps(self) -> Excerpt | None:
        return self._in_order(self._gaps)

    def _in_order(self, kept: Reservoir, positions: Sequence[int] | None = None) -> Excerpt | None:
        if kept.total < FEWEST_ROWS:
            return None
        numbers, values = kept.rows()
        keys = np.concatenate(self._keys)
        if positions is not None:
            numbers = np.array(positions)[numbers]
        elif len(keys) != kept.total:  # a window has several rows
            keys = np.zeros((kept.total, 0))
        return Excerpt(values[np.lexsort((numbers, *keys[numbers].T))], len(keys))

    def profile(self, positions: Sequence[int] | None = None) -> ColumnProfile | None:
        values, gaps = self.values(positions), self.gaps()
        return (
            ColumnProfile(ValueProfile.of(values), GapProfile.of(gaps) if gaps else None) if values else None
        )


def _sequence(page: Samples) -> Array:
    """Return each sample's time and group. A model needs neither, so new data may lack them."""
    keys = np.zeros((len(page.ids), 2))
    with suppress(InputError):
        times = page.times()
        keys[:, 0] = 0 if times is None else times
    with suppress(InputError):
        groups = page.groups()
        keys[:, 1] = 0 if groups is None else pd.util.hash_array(np.array(groups, object))
    return keys


def gap_kinds(column: Column) -> tuple[str, str]:
    """Return the two ways in which its cells may tell the model nothing."""
    return "are empty", "hold a new category" if column.categories else "hold a code for a missing value"


def _gaps(rows: Rows, column: Column) -> Array:
    """Return a flag for each of the kinds of gap."""
    cells = rows.sheet.column(column.name)
    if column.categories:
        indices, is_empty = read_categories(rows.sheet, column)
        return np.column_stack([is_empty, (indices < 0) & ~is_empty])
    if column.length > 1:
        return np.column_stack([is_gap(cells).to_numpy(bool), np.zeros(len(cells), bool)])
    numbers = parse_numbers(cells, rows.sheet.decimal or rows.data.decimal or ".").values
    return np.column_stack([np.isnan(numbers), is_code(numbers, column.missing)])
