"""From a table's columns to the values that a network reads: scaled numbers, filled gaps, and flags."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import Column
from shiftune_models.data.missing_codes import fit_codes, is_code, say_codes, stated_codes
from shiftune_models.data.rows import label_name
from shiftune_models.errors import InputError
from shiftune_models.inputs.tables import contents
from shiftune_models.inputs.tables.contents import Sheets
from shiftune_models.inputs.tables.values import read_raw_numbers, read_values
from shiftune_models.io.cells import as_text
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import has_prefixed_unit, plain, usual_spellings

_MAX_WIDTH = 10_000  # inputs
_FARTHEST = 1e6  # deviations from the median
_LONGEST_CATEGORY = 500  # characters
_GLANCE = 20_000  # rows


def encode_rows(sheet: Sheet, columns: Sequence[Column], decimal: str) -> Array:
    found = read_values(sheet, columns, decimal)
    layout = found.layout
    scaled = (found.numbers - layout.medians) / layout.deviations
    is_far = np.abs(scaled) > _FARTHEST
    for column, own in layout.spans if is_far.any() else ():
        far = f"is far off the scale of the training data, whose median is {column.median:g}. Correct it."
        sheet.refuse(sheet.column(column.name), is_far[:, own].any(axis=1), far)
    gaps = np.isnan(scaled)
    encoded = np.zeros((len(scaled), layout.width), np.float32)
    encoded[:, layout.number_places] = np.where(gaps, 0, scaled)  # a gap takes the median, which scales to 0
    if len(layout.mark_places):
        encoded[:, layout.mark_places] = np.logical_or.reduceat(gaps, layout.starts, axis=1)[:, layout.marked]
    rows, flagged = (found.indices >= 0).nonzero()
    encoded[rows, layout.flag_places[flagged] + found.indices[rows, flagged]] = 1
    return encoded


def read_numbers(sheet: Sheet, column: Column, decimal: str) -> Array:
    """Return a row of values for each cell, with NaN for a gap or a code for one."""
    values, _ = read_raw_numbers(sheet, column, decimal)
    return np.where(is_code(values, column.missing), np.nan, values)


def fit_columns(sheets: Sheets, data: DataConfig, like: Sequence[Column] = ()) -> tuple[Column, ...]:
    """Measure the columns of the labelled data. `like` fixes which columns count, and their kinds.

    The targets show only which numbers are codes for a missing value.
    """
    first = sheets.sources[0]
    label = label_name(first, data)
    blank = {column.name: column for column in like or _blank_columns(first, data, label)}
    columns = []
    codes = {}
    for name in _alphabetical(blank):
        if blank[name].categories is None:
            column, codes[name] = _fit_number(blank[name], sheets, data)
        else:
            column = _fit_categories(name, sheets.sources)
        columns.append(column)
    say_codes(first.path, codes)
    width = sum(column.width for column in columns)
    if width > _MAX_WIDTH:
        raise InputError(
            f"The numbers and categories of {first.path} make {width:,} inputs; the limit is "
            f"{_MAX_WIDTH:,}. List some columns in data.ignore_columns."
        )
    return tuple(columns)


def _alphabetical(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (plain(name), name)))


def _blank_columns(sheet: Sheet, data: DataConfig, label: str) -> Iterable[Column]:
    """Yield each input as a column of numbers or of categories, which is yet to be measured."""
    numbers = set(map(sheet.find, data.number_columns))
    categories = set(map(sheet.find, data.category_columns))
    decimal = sheet.decimal or data.decimal
    for name in contents.columns_besides(sheet, label, *data.unread_columns()):
        is_number = name not in categories and contents.holds_numbers(sheet.cells[name], decimal)
        yield Column(name, categories=None if is_number or name in numbers else ())


def _fit_number(earlier: Column, sheets: Sheets, data: DataConfig) -> tuple[Column, Array]:
    """Return the measured column, and the codes for a gap among its values."""
    name = earlier.name
    lists = contents.as_lists(sheets.sources[0].column(name).head(_GLANCE))
    length = 1 if lists is None else int(lists.dropna().map(np.size).replace(0, np.nan).mode()[0])
    column = Column(name, deviation=math.inf, length=length)  # with no scale yet, a percentage stays one
    parts = []
    for sheet in sheets.sources:
        values, unit = read_raw_numbers(sheet, column, data.decimal)
        column = replace(column, unit=unit)
        parts.append(values)
    values = np.concatenate(parts)
    theirs = [read_raw_numbers(x, column, data.decimal)[0] for x in sheets.targets if x.find(name)]
    stated = stated_codes(data, name)
    missing = fit_codes(values, np.concatenate(theirs) if theirs else None, stated, earlier.missing)
    coded = is_code(values, missing)
    known = np.sort(values[~np.isnan(values) & ~coded])  # so that the order of rows cannot change a sum
    column = replace(column, marks_gaps=len(known) < values.size, is_sparse=2 * len(known) < values.size)
    known = known if len(known) else np.zeros(1)
    spread = float(known.std()) if known[0] < known[-1] else max(abs(float(known[0])), 1.0)
    return replace(column, median=float(np.median(known)), deviation=spread, missing=missing), values[coded]


def _fit_categories(name: str, sheets: Sequence[Sheet]) -> Column:
    text = pd.concat([as_text(sheet.column(name)) for sheet in sheets])
    if contents.is_mostly_distinct(text):
        raise InputError(
            f"{sheets[0].path}, column {name!r}: nearly every row has its own text, such as "
            f"{text.max()!r:.60}. Name it as data.text_column, data.id_column or data.time_column, or in "
            "data.ignore_columns."
        )
    names = [x for x in usual_spellings(text.value_counts().to_dict()) if len(x) <= _LONGEST_CATEGORY]
    kept = _alphabetical(names[: contents.MOST_CATEGORIES]) or ("",)
    is_sparse = bool((text == "").mean() > 0.5)
    return Column(name, categories=kept, is_sparse=is_sparse, heeds_prefixes=has_prefixed_unit(kept))
