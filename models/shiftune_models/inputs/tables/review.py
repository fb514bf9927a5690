"""Warnings about the columns of new data that are unlike those that a model learnt from."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import Column
from shiftune_models.data.missing_codes import say_codes
from shiftune_models.data.rows import EmptyColumnError, Rows
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.tables.contents import FEWEST_TO_JUDGE, MOST_CATEGORIES, has_only_gaps
from shiftune_models.inputs.tables.values import Values, read_values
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
    named: set[str] = set()
    codes: dict[str, Array] = {}
    rows = 0
    for page in pages:
        if not isinstance(page, Rows):
            raise InputError(f"{page.path} has no columns, and the model reads some. Give a table.")
        sheet = page.sheet
        for column in columns:
            if sheet.find(column.name) is None:
                sheet.column(
                    column.name, "The model reads it. Add it, or train with it in data.ignore_columns."
                )
        rows += len(sheet.cells)
        glance = sheet.part(slice(None, None, 1 + len(sheet.cells) // _GLANCE))
        found = read_values(glance, columns, page.data.decimal)
        filled = _filled(found)
        empty = [x for x in empty if x.name not in filled and _has_no_value(sheet.column(x.name), x)]
        for name in (name for name in found.codes if name not in named):
            codes[name] = np.union1d(codes.get(name, []), found.codes[name])
        problems = dict(chain(_other_scales(found), _other_categories(glance, found)))
        for name in (x.name for x in columns if x.name in problems and x.name not in named):
            logger.warning("%s, column %r: %s", sheet.path, name, problems[name])
            named.add(name)
        yield page
    if not rows:
        return
    say_codes(sheet.path, codes)
    if not empty:
        return
    problem = f"{sheet.path} has no value in {listed([column.name for column in empty])}"
    # A few rows may all have a gap, and have to get the answers that they would among others.
    if rows >= FEWEST_TO_JUDGE:
        cure = "Fill it in, or train with it in data.ignore_columns."
        raise EmptyColumnError(f"{problem}, which the model reads. {cure}")
    if any(not column.marks_gaps and "" not in (column.categories or ()) for column in empty):
        logger.warning("%s, which the model has always had.", problem)


def _filled(found: Values) -> set[str]:
    """Return the columns in which these rows have a value."""
    has_number, has_category = (np.logical_or.reduce(~x) for x in (np.isnan(found.numbers), found.is_empty))
    numeric = {column.name for column, own in found.layout.spans if has_number[own.start]}
    return numeric | {column.name for column in compress(found.layout.categorical, has_category)}


def _has_no_value(cells: pd.Series, column: Column) -> bool:
    if column.categories is None:
        return has_only_gaps(cells)
    return bool(is_empty(cells).all() and not GAPS.intersection(map(plain, column.categories)) - {""})


def _other_scales(found: Values) -> Iterator[tuple[str, str]]:
    """Only a column whose largest value is far off needs a closer look."""
    layout = found.layout
    largest = np.fmax.reduce(np.abs(found.numbers), initial=0)
    sizes = np.abs(layout.medians)
    is_far = largest > _MOST_SCALE_RATIO * (sizes + layout.deviations)
    is_far |= (largest > 0) & (largest * _MOST_SCALE_RATIO < sizes + layout.deviations / 10)
    for column, own in layout.spans if is_far.any() else ():
        problem = is_far[own].any() and _other_scale(found.numbers[:, own], column)
        if problem:
            yield column.name, problem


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


def _other_categories(sheet: Sheet, found: Values) -> Iterator[tuple[str, str]]:
    is_unseen = (found.indices < 0) & ~found.is_empty
    shares = is_unseen.sum(axis=0) / len(is_unseen)
    for n, column in enumerate(found.layout.categorical):
        if shares[n] > _MOST_UNSEEN and column.width < MOST_CATEGORIES:
            example = as_text(sheet.column(column.name))[is_unseen[:, n]].mode().iloc[0]
            lacking = f"{shares[n]:.0%} of its values are categories that the training data lacks"
            yield column.name, f"{lacking}, such as {example!r:.60}. They count as unknown."
