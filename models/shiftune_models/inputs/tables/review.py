"""Naming the columns of new data that are unlike those that a model learnt from."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column
from shiftune_models.data.columns import EmptyColumnError, category_indices
from shiftune_models.data.missing_codes import is_code, say_codes
from shiftune_models.errors import listed
from shiftune_models.inputs.tables.encoding import FEWEST_TO_JUDGE, MOST_CATEGORIES, read_typed_numbers
from shiftune_models.io.cells import as_text, is_empty, is_gap
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import GAPS, plain

logger = logging.getLogger(__name__)

_ROWS, _MOST_SCALE_RATIO, _MOST_UNSEEN = 2000, 50, 0.2


class Review:
    """Of one input, a page at a time. Each column is named once."""

    def __init__(self, columns: Sequence[Column], decimal: str) -> None:
        self._columns, self._decimal, self._rows = columns, decimal, 0
        self._empty, self._named = [x for x in columns if not x.is_sparse], set[str]()
        self._codes: dict[str, Array] = {}

    def look_at(self, sheet: Sheet) -> None:
        for column in self._columns:
            sheet.column(column.name, "The model reads it. Add it, or train with it in data.ignore_columns.")
        self._path, self._rows = sheet.path, self._rows + len(sheet.cells)
        self._empty = [x for x in self._empty if _has_no_value(sheet.column(x.name), x)]
        glance = replace(sheet, cells=sheet.cells.iloc[:: 1 + len(sheet.cells) // _ROWS])
        for column in (column for column in self._columns if column.name not in self._named):
            if problem := (self._scale if column.categories is None else _unseen)(glance, column):
                logger.warning("%s, column %r: %s", sheet.path, column.name, problem)
                self._named.add(column.name)

    def finish(self) -> None:
        """A few rows may all have a gap, and have to get the answers that they would among others."""
        say_codes(self._path, self._codes)
        problem = f"{self._path} has no value in {listed([column.name for column in self._empty])}"
        if self._empty and self._rows >= FEWEST_TO_JUDGE:
            raise EmptyColumnError(
                f"{problem}, which the model reads. Fill it in, or train with it in data.ignore_columns."
            )
        if any(not column.marks_gaps and "" not in (column.categories or ()) for column in self._empty):
            logger.warning("%s, which the model has always had.", problem)

    def _scale(self, sheet: Sheet, column: Column) -> str | None:
        values, _ = read_typed_numbers(sheet, column, self._decimal)
        coded = is_code(values, column.missing)
        self._codes[column.name] = np.union1d(self._codes.get(column.name, []), values[coded])
        sizes = np.abs(values[np.isfinite(values) & (values != 0) & ~coded])
        if not sizes.size:
            return None
        is_larger = np.median(sizes) > _MOST_SCALE_RATIO * (abs(column.median) + column.deviation)
        usual = max(abs(column.median), column.deviation / 10 * (sizes.size >= FEWEST_TO_JUDGE))
        is_smaller = sizes.max() * _MOST_SCALE_RATIO < usual and column.deviation < 20 * (
            abs(column.median) or math.inf
        )
        if not is_larger and not is_smaller:
            return None
        return (
            f"its values are far {'larger' if is_larger else 'smaller'} than in the training data: about "
            f"{np.median(sizes):.3g}, against {column.median:.3g} ± {column.deviation:.3g}. Check its unit."
        )


def _has_no_value(cells: pd.Series, column: Column) -> bool:
    if column.categories is None:
        first = cells.iloc[0]  # which mostly settles it
        return (not isinstance(first, str) or first.strip().lower() in GAPS) and bool(is_gap(cells).all())
    return bool(is_empty(cells).all() and not GAPS.intersection(map(plain, column.categories)) - {""})


def _unseen(sheet: Sheet, column: Column) -> str | None:
    cells = as_text(sheet.column(column.name))
    unseen = cells[(category_indices(sheet, column) < 0) & (cells != "")]
    if column.width >= MOST_CATEGORIES or len(unseen) <= _MOST_UNSEEN * len(cells):
        return None
    return (
        f"{len(unseen) / len(cells):.0%} of its values are categories that the training data lacks, such as "
        f"{unseen.mode().iloc[0]!r:.60}. They count as unknown."
    )
