"""What a sheet holds in a model's columns. All of its numbers are one array, so that few rows cost little."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column
from shiftune_models.data.missing_codes import is_code
from shiftune_models.data.rows import read_categories
from shiftune_models.inputs.tables import contents
from shiftune_models.io.cells import is_gap
from shiftune_models.io.numbers import is_known_unit, parse_numbers
from shiftune_models.io.sheets import Sheet


def _slices(widths: Sequence[int]) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


def encoded_places(columns: Sequence[Column]) -> dict[str, slice]:
    """Return where each column lies in an encoded row."""
    places = _slices([column.width for column in columns])
    return {column.name: place for column, place in zip(columns, places, strict=True)}


class Layout:
    """It says where each column lies among a row's numbers, and in the row once that is encoded."""

    def __init__(self, columns: Sequence[Column]) -> None:
        numeric = [column for column in columns if column.categories is None]
        lengths = [column.length for column in numeric]
        self.spans = list(zip(numeric, _slices(lengths), strict=True))
        self.categorical = [column for column in columns if column.categories is not None]
        self.starts = [own.start for _, own in self.spans]
        self.medians = np.repeat([column.median for column in numeric], lengths)
        self.deviations = np.repeat([column.deviation for column in numeric], lengths)
        self.marked = np.flatnonzero([column.marks_gaps for column in numeric])

        first = {name: place.start for name, place in encoded_places(columns).items()}
        self.width = sum(column.width for column in columns)
        self.number_places = np.array([first[x.name] + n for x in numeric for n in range(x.length)], int)
        self.mark_places = np.array([first[x.name] + x.length for x in numeric if x.marks_gaps], int)
        self.flag_places = np.array([first[x.name] for x in self.categorical], int)


_layout = lru_cache(16)(Layout)


@dataclass(frozen=True)
class Values:
    layout: Layout
    numbers: Array  # with NaN for a gap, or a code for one
    codes: dict[str, Array]  # those that each column held
    indices: Array  # of each cell's category, or -1
    is_empty: Array  # of the same cells


def read_values(sheet: Sheet, columns: Sequence[Column], decimal: str) -> Values:
    layout = _layout(tuple(columns))
    if (layout, decimal) not in sheet.parsed:
        numbers, codes = _read_numbers(sheet, layout, decimal)
        indices = np.empty((len(layout.categorical), len(numbers)), int)
        is_empty = np.empty(indices.shape, bool)
        for n, column in enumerate(layout.categorical):
            indices[n], is_empty[n] = read_categories(sheet, column)
        sheet.parsed[layout, decimal] = Values(layout, numbers, codes, indices.T, is_empty.T)
    return sheet.parsed[layout, decimal]


def _read_numbers(sheet: Sheet, layout: Layout, decimal: str) -> tuple[Array, dict[str, Array]]:
    numbers = np.empty((len(sheet.cells), len(layout.medians)), order="F")
    for column, own in layout.spans:
        plain = sheet.plain_numbers(column.name) if column.length == 1 else None
        numbers[:, own] = read_raw_numbers(sheet, column, decimal)[0] if plain is None else plain[:, None]
    lowest, highest = (x.reduce(numbers, initial=0).tolist() for x in (np.fmin, np.fmax))
    codes = {}
    for column, own in layout.spans:
        least, most = min(lowest[own]), max(highest[own])
        if least == -math.inf or most == math.inf:
            read_raw_numbers(sheet, column, decimal)  # That refuses it.
        low, high = column.missing.bounds or (least, most)
        if column.missing.values or least < low or most > high:
            coded = is_code(numbers[:, own], column.missing)
            codes[column.name] = numbers[:, own][coded]
            numbers[:, own][coded] = np.nan
    return numbers, codes


def read_raw_numbers(sheet: Sheet, column: Column, decimal: str) -> tuple[Array, str]:
    """Return a row of values for each cell, with codes for a gap still in place, and their unit."""
    cells = sheet.column(column.name)
    if column.length > 1:
        return _read_lists(sheet, cells, column.length), ""
    found = parse_numbers(cells, sheet.decimal or decimal)
    cure = "Correct or empty it. For a column of names or codes, list it in data.category_columns."
    sheet.refuse(cells, found.is_other | np.isinf(found.values), f"is not a finite number. {cure}")
    unit = column.unit or found.unit
    if unit:
        if not column.unit and not is_known_unit(unit) and 2 * (found.units == unit).sum() < len(cells):
            sheet.refuse(cells, found.units != "", f"is not a number. {cure}")
        sheet.refuse(cells, found.are_not_in(unit), f"is not in {unit}, like the others. {cure}")
    if unit == "%" and not column.unit and abs(column.median) + column.deviation < 1.5:  # it learnt fractions
        return np.where(found.units == unit, found.values / 100, found.values)[:, None], unit
    return found.values[:, None], unit


def _read_lists(sheet: Sheet, cells: pd.Series, length: int) -> Array:
    lists = contents.as_lists(cells)
    sizes = (~is_gap(cells) if lists is None else lists.map(np.size, "ignore").fillna(0)).to_numpy(int)
    is_uneven = (sizes != length) & (sizes > 0)
    sheet.refuse(cells, is_uneven, f"is not a list of {length} numbers, like the others.")
    values = np.full((len(cells), length), np.nan)
    if lists is not None and sizes.any():
        values[sizes > 0] = [np.ravel(np.stack(x) if np.ndim(x[0]) else x) for x in lists[sizes > 0]]
    sheet.refuse(cells, np.isinf(values).any(axis=1), "holds a number that is not finite. Correct it.")
    return values
