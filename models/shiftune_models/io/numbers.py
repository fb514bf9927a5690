"""Cells as numbers, with the separators, signs and units that people type."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from shiftune_models.arrays import Array
from shiftune_models.io.cells import as_text, holds_lists, is_gap
from shiftune_models.io.spellings import GAPS, NUMBER, PREFIXED_UNIT, TRUTHS

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF"
# Only these may touch their number: 3o is a slip, 5k is not 5, and 4G is a name.
_UNIT = re.compile(
    rf"{_CURRENCY}|%|‰|°[CF]?|[kcmμn]?m[23]?|[kmμ]?g|[mμn]?s|m?[lL]|[kMm]?(?:V|Wh?|Hz)|mA|[khM]?Pa|m?bar|psi"
    r"|rpm|ppm|min|h|km/h|m/s|mph|lbs?|oz|ft|dB|[kKMGT]B"
)
_CASED_UNIT = re.compile(rf"{PREFIXED_UNIT}|[kKMGT][bB](?:ps|/s)")
_CELL = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+]?)(?:(?P<before>{_CURRENCY}) ?(?P<late_sign>-?))?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?P<exponent>(?:[eE][-+]?[0-9]+)?)(?P<last_sign>-?)"
    r"(?:(?P<space> ?)(?P<after>(?:[^\W\d]|[%‰°$€£¥₹₩₽])[\w/$]{0,11}))?(?(bracket)\))"
)
_DIGITS = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{2,3}})*[{other}' ]\d{{3}})(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
_MANY = 500


@dataclass(frozen=True)
class Numbers:
    """A column that was read as numbers. Each array has an entry for each cell."""

    values: Array  # NaN for a gap, and for other text
    is_other: Array
    units: Array
    is_ambiguous: Array  # such as 1,113, where no cell of the column shows the decimal mark

    @property
    def unit(self) -> str:
        """Return the commonest unit, or "" if no cell has one."""
        return next(iter(Counter(self.units[self.units != ""]).most_common(1)), ("",))[0]

    def are_not_in(self, unit: str) -> Array:
        """Return which cells have another unit. A stored model may hold its own in lower case."""
        others = [own for own in set(self.units.tolist()) if own and unit not in (own, _folded(own))]
        return np.isin(self.units, others)


def is_known_unit(unit: str) -> bool:
    return bool(_UNIT.fullmatch(unit))


def _folded(unit: str) -> str:
    return unit if is_known_unit(unit) else unit.casefold().removesuffix("s")


def _readings(text: str) -> tuple[float, float, str]:
    """Return its value with a decimal point, its value with a decimal comma, and its unit."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    if text.startswith(("'-", "'+")):  # an export keeps a spreadsheet from running it
        text = text[1:]
    text = TRUTHS.get(text.lower(), text)
    cell = _CELL.fullmatch(text)
    if not cell and re.fullmatch(NUMBER, text.lower()):  # such as 5. or inf
        return float(text), float(text), ""
    if not cell or (cell["after"] and not cell["space"] and not is_known_unit(cell["after"])):
        return math.nan, math.nan, ""
    sign = "-" * bool(cell["bracket"] or "-" in (cell["sign"], cell["late_sign"], cell["last_sign"]))
    point, comma = (
        float(sign + re.sub(rf"[^0-9{mark}]", "", cell["digits"]).replace(",", ".") + cell["exponent"])
        if pattern.fullmatch(cell["digits"])
        else math.nan
        for mark, pattern in _DIGITS.items()
    )
    unit = cell["before"] or cell["after"] or ""
    return point, comma, unit if _CASED_UNIT.fullmatch(unit) else _folded(unit)


def _all_readings(texts: pd.Index) -> tuple[Array, Array, Array]:
    """Return the `_readings` of each text, with a short cut for what has no unit and no groups of digits."""
    found = np.full((len(texts), 2), np.nan)
    units = np.full(len(texts), "", object)
    if len(texts) > _MANY:
        for side, mark in enumerate(".,"):
            is_own = texts.str.fullmatch(rf"-?[0-9]+[{mark}](?:[0-9][0-9]?|[0-9]{{4,}})")
            found[is_own, side] = texts[is_own].str.replace(mark, ".").astype(float)
    is_left = np.isnan(found).all(axis=1)
    rest = np.array([*map(_readings, texts[is_left].tolist())], object).reshape(-1, 3)
    found[is_left], units[is_left] = rest[:, :2], rest[:, 2]
    return found[:, 0], found[:, 1], units


def decimal_mark(columns: Iterable[list[str]], unusual: str | None) -> str | None:
    """Return the mark that most columns show. A few values, which may be codes, cannot show `unusual`."""
    marks = Counter[str | None]()
    for cells in columns:
        texts = {cell for cell in cells if cell.lower() not in GAPS}
        if any("." in text or "," in text for text in texts):
            point, comma = np.array([_readings(text)[:2] for text in texts]).T
            mark = _mark_of(point, comma)
            is_varied = len(texts) >= min(len(cells) / 2, 10)
            is_numbers = (np.isnan(point) & np.isnan(comma)).mean() <= 0.1
            marks[mark] += bool(is_numbers and (is_varied or mark != unusual))
    return None if marks["."] == marks[","] else max(".,", key=marks.__getitem__)


def _mark_of(point: Array, comma: Array) -> str | None:
    points, commas = (np.isnan(b[~np.isnan(a)]).sum() for a, b in ((point, comma), (comma, point)))
    return {1: ".", -1: ","}.get(np.sign(points - commas))


def parse_numbers(cells: pd.Series, decimal: str = ".") -> Numbers:
    """Read a column as numbers. `decimal` decides only where its own cells do not."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
        return _plain_numbers(cells.to_numpy(np.float64, na_value=np.nan))
    text = as_text(cells)
    if decimal == ".":
        with suppress(pa.ArrowInvalid):  # a clean column needs no more
            typed = pa.array(text.array)
            clean = compute.if_else(compute.equal(typed, ""), None, typed)
            clean[:8].cast(pa.float64())  # on many cells, it takes long to fail
            return _plain_numbers(clean.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if cells.dtype == object:  # a workbook's own numbers say nothing of how its text is written
        is_typed = (cells.map(type).isin((int, float)) & cells.notna()).to_numpy()
        found = parse_numbers(text.mask(is_typed, ""), decimal)
        return replace(found, values=np.where(is_typed, cells.where(is_typed).astype(float), found.values))
    codes, texts = text.factorize()
    point, comma, units = _all_readings(texts)
    shown = _mark_of(point, comma)
    first, second = (comma, point) if (shown or decimal) == "," else (point, comma)
    values = np.where(np.isnan(first), second, first)
    is_other = np.isnan(values) & ~texts.str.lower().isin(GAPS)
    is_ambiguous = ((point < comma) | (point > comma)) & (not shown)
    return Numbers(values[codes], is_other[codes], units[codes], is_ambiguous[codes])


def is_measured(cells: pd.Series) -> bool:
    """Return whether most of a column's first cells that are no gaps are numbers, or lists of them."""
    head = cells.head(60)
    return holds_lists(head) or bool(
        2 * (~np.isnan(parse_numbers(head).values)).sum() > (~is_gap(head)).sum()
    )


def _plain_numbers(values: Array) -> Numbers:
    none = np.zeros(len(values), bool)
    return Numbers(values, none, np.zeros(len(values), "U1"), none)
