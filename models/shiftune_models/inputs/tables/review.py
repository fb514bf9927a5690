"""Warnings about the columns of new data that are unlike those that a model learnt from."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column
from shiftune_models.data.missing_codes import is_code, say_codes
from shiftune_models.data.rows import EmptyColumnError, Rows, category_indices
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.tables.contents import FEWEST_TO_JUDGE, MOST_CATEGORIES, has_only_gaps
from shiftune_models.inputs.tables.encoding import read_raw_numbers
from shiftune_models.io.cells import as_text, is_empty
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import GAPS, plain

logger = logging.getLogger(__name__)

_GLANCE = 2000  # rows of each page
_MOST_SCALE_RATIO = 50
_MOST_UNSEEN = 0.2


def review_columns(pages: Iterable[Samples], columns: Sequence[Column]) -> Iterator[Samples]:
    """Pass one input's pages on, and warn of each unlike column once."""
    empty = [column for column in columns if not column.is_sparse]
    unnamed = list(columns)
    codes: dict[str, Array] = {}
    rows = 0
    for page in pages:
        if not isinstance(page, Rows):
            raise InputError(f"{page.path} has no columns, and the model reads some. Give a table.")
        sheet = page.sheet
        for column in columns:
            sheet.column(column.name, "The model reads it. Add it, or train with it in data.ignore_columns.")
        rows += len(sheet.cells)
        empty = [column for column in empty if _has_no_value(sheet.column(column.name), column)]
        glance = replace(sheet, cells=sheet.cells.iloc[:: 1 + len(sheet.cells) // _GLANCE])
        for column in list(unnamed):
            if column.categories is None:
                values, _ = read_raw_numbers(glance, column, page.data.decimal)
                coded = is_code(values, column.missing)
                codes[column.name] = np.union1d(codes.get(column.name, []), values[coded])
                problem = _other_scale(values[~coded], column)
            else:
                problem = _other_categories(glance, column)
            if problem:
                logger.warning("%s, column %r: %s", sheet.path, column.name, problem)
                unnamed.remove(column)
        yield page
    if not rows:
        return
    say_codes(sheet.path, codes)
    problem = f"{sheet.path} has no value in {listed([column.name for column in empty])}"
    # A few rows may all have a gap, and have to get the answers that they would among others.
    if empty and rows >= FEWEST_TO_JUDGE:
        cure = "Fill it in, or train with it in data.ignore_columns."
        raise EmptyColumnError(f"{problem}, which the model reads. {cure}")
    if any(not column.marks_gaps and "" not in (column.categories or ()) for column in empty):
        logger.warning("%s, which the model has always had.", problem)


def _has_no_value(cells: pd.Series, column: Column) -> bool:
    if column.categories is None:
        return has_only_gaps(cells)
    return bool(is_empty(cells).all() and not GAPS.intersection(map(plain, column.categories)) - {""})


def _other_scale(values: Array, column: Column) -> str | None:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return None
    is_larger = np.median(sizes) > _MOST_SCALE_RATIO * (abs(column.median) + column.deviation)
    usual = max(abs(column.median), column.deviation / 10 if sizes.size >= FEWEST_TO_JUDGE else 0)
    has_long_tail = column.deviation >= 20 * (abs(column.median) or math.inf)
    if not is_larger and (has_long_tail or sizes.max() * _MOST_SCALE_RATIO >= usual):
        return None
    return (
        f"its values are far {'larger' if is_larger else 'smaller'} than in the training data: about "
        f"{np.median(sizes):.3g}, against {column.median:.3g} ± {column.deviation:.3g}. Check its unit."
    )


def _other_categories(sheet: Sheet, column: Column) -> str | None:
    cells = as_text(sheet.column(column.name))
    unseen = cells[(category_indices(sheet, column) < 0) & (cells != "")]
    if column.width >= MOST_CATEGORIES or len(unseen) <= _MOST_UNSEEN * len(cells):
        return None
    return (
        f"{len(unseen) / len(cells):.0%} of its values are categories that the training data lacks, such as "
        f"{unseen.mode().iloc[0]!r:.60}. They count as unknown."
    )
