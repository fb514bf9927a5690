"""From a table's columns to the values that a network reads: scaled numbers, filled gaps, and flags."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Column, DataConfig
from shiftune_models.errors import InputError, warn_once
from shiftune_models.io.cells import GAPS, NUMBER, parse_numbers
from shiftune_models.io.sheets import Sheet, as_text
from shiftune_models.io.text import plain

MOST_CATEGORIES, MAX_WIDTH = 100, 10_000
_NEARLY_A_NUMBER = r"[-+−(<>]?[$€£]?\s?-?[.,]?[0-9][0-9.,'\s  ]*(?:e[-+]?[0-9]+)?\s?[$€£%)-]?"  # noqa: RUF001
_FEWEST_TO_JUDGE, _FARTHEST = 20, 1e6


def numbers(sheet: Sheet, name: str, decimal: str) -> Array:
    cells = sheet.column(name)
    is_excel = sheet.path.suffix.lower().startswith(".xls")  # whose numeric cells always read with a point
    values, is_other = parse_numbers(cells.str.replace(".", decimal) if is_excel else cells, decimal)
    sheet.refuse(
        cells,
        is_other | np.isinf(values),
        f"is not a finite number like 1234{decimal}5. Correct or empty it. For decimal commas, set "
        'data.decimal: ",". For a column of names or codes, list it in data.category_columns.',
    )
    return values


def holds_numbers(cells: pd.Series, decimal: str) -> bool:
    """Also with typos or thousands separators: those must be refused, and not taken for categories."""
    values, is_other = parse_numbers(cells, decimal)
    nearly = as_text(cells[is_other]).str.lower().str.fullmatch(_NEARLY_A_NUMBER)
    dates = as_text(cells[is_other]).str.fullmatch(r"[0-9]+\.[0-9]{1,2}\.[0-9]+")
    count = np.count_nonzero(~np.isnan(values)) + (nearly & ~dates).sum()
    return bool(count >= (~nearly | dates).sum())


def is_mostly_distinct(cells: pd.Series) -> bool:
    filled = (text := as_text(cells))[text != ""]
    return len(filled) >= _FEWEST_TO_JUDGE and filled.nunique() > 0.9 * len(filled)


def fit_columns(
    sheets: Sequence[Sheet], data: DataConfig, label: str, like: Sequence[Column] = ()
) -> tuple[Column, ...]:
    """Measured on the labelled data alone. `like` fixes which columns count, and their kinds."""
    if like:
        kinds = {column.name: column.categories is None for column in like}
    else:
        apart = {plain(name) for name in (label, *data.unread_columns())}
        stated = set(map(plain, data.category_columns))
        kinds = {
            name: plain(name) not in stated and holds_numbers(cells, data.decimal)
            for name, cells in sheets[0].cells.items()
            if plain(name) not in apart
        }
    columns = tuple(
        _fit_number(name, np.concatenate([numbers(sheet, name, data.decimal) for sheet in sheets]))
        if is_number
        else _fit_categories(name, sheets)
        for name, is_number in sorted(kinds.items(), key=lambda kind: plain(kind[0]))
    )
    if not columns:
        raise InputError(f"{sheets[0].path} has no column to learn from besides {label!r}. Add some.")
    if (width := sum(column.width for column in columns)) > MAX_WIDTH:
        raise InputError(
            f"The numbers and categories of {sheets[0].path} make {width:,} inputs; the limit is "
            f"{MAX_WIDTH:,}. List some columns in data.ignore_columns."
        )
    return columns


def _fit_number(name: str, values: Array) -> Column:
    known = np.sort(values[~np.isnan(values)])  # so that the order of rows cannot change a sum
    if not len(known):
        return Column(name, marks_gaps=True)
    spread = float(known.std()) if known[0] < known[-1] else max(abs(float(known[0])), 1.0)
    return Column(name, float(np.median(known)), spread, len(known) < len(values))


def _fit_categories(name: str, sheets: Sequence[Sheet]) -> Column:
    text = pd.concat([as_text(sheet.column(name)) for sheet in sheets])
    if is_mostly_distinct(text):
        raise InputError(
            f"{sheets[0].path}, column {name!r}: nearly every row has its own text, such as "
            f"{text.max()!r:.60}. Name it as data.id_column or data.time_column, or in data.ignore_columns."
        )
    spellings: dict[str, str] = {}
    for typed, _ in sorted(text.value_counts().items(), key=lambda pair: (-pair[1], pair[0])):
        spellings.setdefault(plain(typed), typed)
    return Column(name, categories=tuple(spellings[key] for key in sorted(list(spellings)[:MOST_CATEGORIES])))


def encode_rows(sheet: Sheet, columns: Sequence[Column], decimal: str) -> Array:

    parts = []
    for column in columns:
        if column.categories is None:
            values = numbers(sheet, column.name, decimal)
            scaled, cells = (values - column.median) / column.deviation, sheet.column(column.name)
            far = f"is far off the scale of the training data, whose median is {column.median:g}. Correct it."
            sheet.refuse(cells, np.abs(scaled) > _FARTHEST, far)
            parts += fill_gaps(scaled, column)
        else:
            parts.append(_flags(sheet, column.name, column.categories))
    return np.column_stack(parts).astype(np.float32)


def fill_gaps(scaled: Array, column: Column) -> list[Array]:
    """A gap takes the median, which scales to 0. Where the training data had gaps, a flag marks each."""
    return [np.nan_to_num(scaled), *[np.isnan(scaled)] * column.marks_gaps]


def _flags(sheet: Sheet, name: str, categories: Sequence[str]) -> Array:
    """A category that was rare or unseen sets none."""
    codes, found = as_text(sheet.column(name)).factorize()
    exact = {plain(own): number for number, own in enumerate(categories)}
    loose = {_by_value(own): number for own, number in exact.items()}
    indices = np.array([exact.get(x, loose.get(_by_value(x), -1)) for x in map(plain, found)])[codes]
    if len(indices) >= _FEWEST_TO_JUDGE and len(categories) < MOST_CATEGORIES and (indices < 0).mean() > 0.5:
        warn_once(
            f"{sheet.path}, column {name!r}: most values are none of the categories that the model knows, "
            f"such as {categories[-1]!r}, so they count as unknown."
        )
    return indices[:, None] == np.arange(len(categories))


def _by_value(text: str) -> str | float:
    """What survives a pass through pandas or a spreadsheet: 01 and 1.0 are 1, as True is, and NA is a gap."""
    text = {"true": "1", "false": "0"}.get(text, text)
    return "" if text in GAPS else float(text) if re.fullmatch(NUMBER, text) else text
