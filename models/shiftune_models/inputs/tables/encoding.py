"""From a table's columns to the values that a network reads: scaled numbers, filled gaps, and flags."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import Column, MissingCodes
from shiftune_models.data.columns import category_indices
from shiftune_models.data.missing_codes import fit_codes, is_code, say_codes, stated_codes
from shiftune_models.errors import InputError
from shiftune_models.io.cells import as_text, has_digits, holds_lists, is_empty, is_gap
from shiftune_models.io.numbers import is_known_unit, parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import NUMBER, TRUTHS, has_prefixed_unit, plain, usual_spellings

MOST_CATEGORIES, MAX_WIDTH, _MOST_LEVELS = 100, 10_000, 20
_NEARLY_A_NUMBER = r"[-+(<>≤≥=~ $€£]*[.,]?[0-9][0-9.,' ]*[ $€£%)-]*"
FEWEST_TO_JUDGE, _FARTHEST, _LONGEST_CATEGORY, _GLANCE = 20, 1e6, 500, 20_000


def read_numbers(sheet: Sheet, column: Column, decimal: str) -> tuple[Array, str]:
    """Return a row of values for each cell, with NaN for a gap or its code, and the unit beside them."""
    values, unit = read_typed_numbers(sheet, column, decimal)
    return np.where(is_code(values, column.missing), np.nan, values), unit


def read_typed_numbers(sheet: Sheet, column: Column, decimal: str) -> tuple[Array, str]:
    """Return the same, with codes for a missing value still in place."""
    cells = sheet.column(column.name)
    if column.length > 1:
        return _read_lists(sheet, cells, column.length), ""
    found = parse_numbers(cells, sheet.decimal or decimal)
    cure = "Correct or empty it. For a column of names or codes, list it in data.category_columns."
    unit = column.unit or found.unit
    is_slip = not column.unit and not is_known_unit(unit) and 2 * (found.units == unit).sum() < len(cells)
    sheet.refuse(cells, found.is_other | np.isinf(found.values), f"is not a finite number. {cure}")
    if unit:
        is_odd = found.units != "" if is_slip else found.are_not_in(unit)
        sheet.refuse(
            cells, is_odd, f"is not {'a number' if is_slip else f'in {unit}, like the others'}. {cure}"
        )
    if unit == "%" and not column.unit and abs(column.median) + column.deviation < 1.5:  # it learnt fractions
        return np.where(found.units == unit, found.values / 100, found.values)[:, None], unit
    return found.values[:, None], unit


def _lists(cells: pd.Series) -> pd.Series | None:
    """A CSV holds them as text, such as [0.1, 0.2]."""
    if holds_lists(cells):
        return cells
    first = (
        next((cell for cell in cells.array if isinstance(cell, str) and cell), "")
        if cells.dtype.kind == "O"
        else ""
    )
    if not re.fullmatch(rf"\[ *{NUMBER}(?:[\s,]+{NUMBER})+\s*\]", first.strip()):
        return None
    return as_text(cells).map(lambda cell: np.array(re.findall(rf"{NUMBER}|nan", cell), float), "ignore")


def _length(cells: pd.Series) -> int:
    lists = _lists(cells.head(_GLANCE))
    return 1 if lists is None else int(lists.dropna().map(np.size).replace(0, np.nan).mode()[0])


def _read_lists(sheet: Sheet, cells: pd.Series, length: int) -> Array:
    lists, values = _lists(cells), np.full((len(cells), length), np.nan)
    sizes = (~is_gap(cells) if lists is None else lists.map(np.size, "ignore").fillna(0)).to_numpy(int)
    sheet.refuse(
        cells, (sizes != length) & (sizes > 0), f"is not a list of {length} numbers, like the others."
    )
    if lists is not None and sizes.any():
        values[sizes > 0] = [np.ravel(np.stack(x) if np.ndim(x[0]) else x) for x in lists[sizes > 0]]
    sheet.refuse(cells, np.isinf(values).any(axis=1), "holds a number that is not finite. Correct it.")
    return values


def holds_numbers(cells: pd.Series, decimal: str) -> bool:
    """Also with typos or mixed units: those must be refused, and not taken for categories."""
    if _lists(cells) is not None:
        return True
    found = parse_numbers(cells, decimal)
    if not (
        found.is_other.any() or found.unit or np.isin(found.values[~np.isnan(found.values)], (0, 1)).any()
    ):
        return True
    if not has_digits(cells):
        return False
    text = as_text(cells).str.lower()
    is_truth = text.isin(TRUTHS).to_numpy(bool)
    odd = text[found.is_other | ((found.units != "") & (found.units != found.unit))]
    if text.nunique() <= _MOST_LEVELS and len(odd) >= 3 * odd.nunique() > 0:
        return False  # levels, such as 512MB and 1GB: a slip would not recur
    units = [x for x in set(found.units) if not x or is_known_unit(x) or len({*found.units} - {""}) == 1]
    is_number = ~np.isnan(found.values) & np.isin(found.units, units) & ~is_truth
    if is_number.any() and np.isin(found.values[is_number], (0, 1)).all():  # TRUE beside 1
        is_number |= is_truth
    is_nearly = text.str.fullmatch(_NEARLY_A_NUMBER) & ~text.str.fullmatch(r"[0-9]+\.[0-9]{1,2}\.[0-9]+")
    is_number |= found.is_other & is_nearly.to_numpy(bool)
    return bool(is_number.sum() >= (~is_number & ~is_gap(cells).to_numpy(bool)).sum())


def is_mostly_distinct(cells: pd.Series) -> bool:
    filled = cells[~is_empty(cells)]
    return len(filled) >= FEWEST_TO_JUDGE and filled.nunique() > 0.9 * len(filled)


def fit_columns(
    sheets: Sequence[Sheet],
    data: DataConfig,
    label: str,
    like: Sequence[Column] = (),
    targets: Sequence[Sheet] = (),
) -> tuple[Column, ...]:
    """Measure the columns of the labelled data. `like` fixes which columns count, and their kinds.

    The targets show only which numbers are codes for a missing value.
    """
    if like:
        kinds = {column.name: column.categories is None for column in like}
    else:
        first = sheets[0]
        apart, stated = (
            {label, *map(first.find, data.unread_columns())},
            set(map(first.find, data.category_columns)),
        )
        numbers = set(map(first.find, data.number_columns))
        kinds = {
            name: name in numbers
            or (name not in stated and holds_numbers(cells, first.decimal or data.decimal))
            for name, cells in first.cells.items()
            if name not in apart
        }
    earlier = {column.name: column.missing for column in like}
    columns, codes = list[Column](), dict[str, Array]()
    for name in sorted(kinds, key=lambda name: (plain(name), name)):
        if kinds[name]:
            column, codes[name] = _fit_number(name, sheets, targets, data, earlier.get(name, MissingCodes()))
        else:
            column = _fit_categories(name, sheets)
        columns.append(column)
    say_codes(sheets[0].path, codes)
    if (width := sum(column.width for column in columns)) > MAX_WIDTH:
        raise InputError(
            f"The numbers and categories of {sheets[0].path} make {width:,} inputs; the limit is "
            f"{MAX_WIDTH:,}. List some columns in data.ignore_columns."
        )
    return tuple(columns)


def _fit_number(
    name: str, sheets: Sequence[Sheet], targets: Sequence[Sheet], data: DataConfig, earlier: MissingCodes
) -> tuple[Column, Array]:
    """Return the column, and the codes among its values."""
    column, parts = Column(name, deviation=math.inf, length=_length(sheets[0].column(name))), []
    for sheet in sheets:
        values, unit = read_typed_numbers(sheet, column, data.decimal)
        column = replace(column, unit=unit)
        parts.append(values)
    values = np.concatenate(parts)
    theirs = [read_typed_numbers(sheet, column, data.decimal)[0] for sheet in targets if sheet.find(name)]
    missing = fit_codes(values, np.concatenate(theirs) if theirs else None, stated_codes(data, name), earlier)
    coded = is_code(values, missing)
    known = np.sort(values[~np.isnan(values) & ~coded])  # so that the order of rows cannot change a sum
    column = replace(
        column,
        deviation=1.0,
        marks_gaps=len(known) < values.size,
        is_sparse=2 * len(known) < values.size,
        missing=missing,
    )
    if len(known):
        spread = float(known.std()) if known[0] < known[-1] else max(abs(float(known[0])), 1.0)
        column = replace(column, median=float(np.median(known)), deviation=spread)
    return column, values[coded]


def _fit_categories(name: str, sheets: Sequence[Sheet]) -> Column:
    text = pd.concat([as_text(sheet.column(name)) for sheet in sheets])
    if is_mostly_distinct(text):
        raise InputError(
            f"{sheets[0].path}, column {name!r}: nearly every row has its own text, such as "
            f"{text.max()!r:.60}. Name it as data.text_column, data.id_column or data.time_column, or in "
            "data.ignore_columns."
        )
    names = [x for x in usual_spellings(text.value_counts().to_dict()) if len(x) <= _LONGEST_CATEGORY]
    categories = tuple(sorted(names[:MOST_CATEGORIES], key=lambda name: (plain(name), name)))
    return Column(
        name,
        categories=categories or ("",),
        is_sparse=bool((text == "").mean() > 0.5),
        heeds_prefixes=has_prefixed_unit(categories),
    )


def encode_rows(sheet: Sheet, columns: Sequence[Column], decimal: str) -> Array:
    parts = []
    for column in columns:
        if column.categories is None:
            values, _ = read_numbers(sheet, column, decimal)
            scaled, cells = (values - column.median) / column.deviation, sheet.column(column.name)
            far = f"is far off the scale of the training data, whose median is {column.median:g}. Correct it."
            sheet.refuse(cells, (np.abs(scaled) > _FARTHEST).any(axis=1), far)
            # A gap takes the median, which scales to 0. Where training had gaps, a flag marks each.
            parts += [np.nan_to_num(scaled), *[np.isnan(scaled).max(axis=1)] * column.marks_gaps]
        else:
            parts.append(category_indices(sheet, column)[:, None] == np.arange(column.width))
    return np.column_stack(parts).astype(np.float32)
