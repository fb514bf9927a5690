"""The tables among a search's inputs, and what their columns hold."""

import re
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.data.rows import Rows
from shiftune_models.data.samples import Opened, leading_role
from shiftune_models.io.cells import as_text, has_digits, holds_lists, is_empty, is_gap
from shiftune_models.io.numbers import is_known_unit, parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import NUMBER, TRUTHS

MOST_CATEGORIES = 100
FEWEST_TO_JUDGE = 20  # rows
_MOST_LEVELS = 20
_NEARLY_A_NUMBER = r"[-+(<>≤≥=~ $€£]*[.,]?[0-9][0-9.,' ]*[ $€£%)-]*"
_VERSION_NUMBER = r"[0-9]+\.[0-9]{1,2}\.[0-9]+"


@dataclass(frozen=True)
class Sheets:
    sources: list[Sheet]  # those whose labels are learnt
    targets: list[Sheet]
    every: list[Sheet]  # the sources first


def sheets_of(opened: Opened) -> Sheets:
    found = {role: [x.sheet for x in own.parts() if isinstance(x, Rows)] for role, own in opened.items()}
    sources = found.pop(leading_role(opened))
    return Sheets(sources, found.get("target", []), [*chain(sources, *found.values())])


def columns_besides(sheet: Sheet, *names: str | None) -> list[str]:
    """Return the sheet's other columns. It may spell these names in its own way, or lack them."""
    taken = set(map(sheet.find, names))
    return [name for name in sheet.cells if name not in taken]


def scalars_besides(sheet: Sheet, *names: str | None) -> list[str]:
    """Return those of the sheet's other columns that hold one value in each cell, and no list."""
    return [name for name in columns_besides(sheet, *names) if not holds_lists(sheet.cells[name])]


def has_only_gaps(cells: pd.Series) -> bool:
    return bool(is_gap(cells.head(1)).all() and is_gap(cells).all())  # the first cell mostly settles it


def has_fractions(values: Array) -> bool:
    return bool((np.abs(np.modf(values)[0]) > 0).any())


def is_mostly_distinct(cells: pd.Series) -> bool:
    filled = cells[~is_empty(cells)]
    return len(filled) >= FEWEST_TO_JUDGE and filled.nunique() > 0.9 * len(filled)


def as_lists(cells: pd.Series) -> pd.Series | None:
    """Return the cells as lists of numbers, or None if they are none. A CSV writes one as [0.1, 0.2]."""
    if holds_lists(cells):
        return cells
    if cells.dtype.kind != "O":
        return None
    first = next((cell for cell in cells.array if isinstance(cell, str) and cell), "")
    if not re.fullmatch(rf"\[ *{NUMBER}(?:[\s,]+{NUMBER})+\s*\]", first.strip()):
        return None
    return as_text(cells).map(lambda cell: np.array(re.findall(rf"{NUMBER}|nan", cell), float), "ignore")


def holds_numbers(cells: pd.Series, decimal: str) -> bool:
    """Return whether most cells are meant as numbers. Typos among them are refused, and no categories."""
    if as_lists(cells) is not None:
        return True
    found = parse_numbers(cells, decimal)
    if not (found.is_other.any() or found.unit or np.isin(found.values, (0, 1)).any()):
        return True
    if not has_digits(cells):
        return False
    text = as_text(cells).str.lower()
    odd = text[found.is_other | ((found.units != "") & (found.units != found.unit))]
    if text.nunique() <= _MOST_LEVELS and len(odd) >= 3 * odd.nunique() > 0:
        return False  # levels, such as 512MB and 1GB: a slip would not recur
    units = set(found.units) - {""}
    believable = units if len(units) == 1 else filter(is_known_unit, units)
    is_truth = text.isin(TRUTHS).to_numpy(bool)
    is_number = ~np.isnan(found.values) & np.isin(found.units, ["", *believable]) & ~is_truth
    if is_number.any() and np.isin(found.values[is_number], (0, 1)).all():  # TRUE beside 1
        is_number |= is_truth
    is_typo = text.str.fullmatch(_NEARLY_A_NUMBER) & ~text.str.fullmatch(_VERSION_NUMBER)
    is_number |= found.is_other & is_typo.to_numpy(bool)
    return bool(is_number.sum() >= (~is_number & ~is_gap(cells).to_numpy(bool)).sum())
