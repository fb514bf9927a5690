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

from shiftune_models.arrays import Array
from shiftune_models.io.cells import as_text
from shiftune_models.io.spellings import GAPS, NUMBER, TRUTHS

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF"
# Only these may touch their number: 3o is a slip, 5k is not 5, and 4G is a name.
_UNIT = re.compile(
    rf"{_CURRENCY}|%|‰|°[CF]?|[kcmμn]?m[23]?|[kmμ]?g|[mμn]?s|m?[lL]|[kMm]?(?:V|Wh?|Hz)|mA|[khM]?Pa|m?bar|psi"
    r"|rpm|ppm|min|h|km/h|m/s|mph|lbs?|oz|ft|dB|[kKMGT]B"
)
_CELL = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+]?)(?:(?P<before>{_CURRENCY}) ?(?P<late_sign>-?))?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?P<exponent>(?:[eE][-+]?[0-9]+)?)"
    r"(?:(?P<space> ?)(?P<after>(?:[^\W\d]|[%‰°$€£¥₹₩₽])[\w/$]{0,11}))?(?(bracket)\))"
)
_DIGITS = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{2,3}})*[{other}' ]\d{{3}})(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
_EITHER = r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}"  # with decimal commas, this point groups thousands


@dataclass(frozen=True)
class Numbers:
    """Each has an entry a cell."""

    values: Array  # NaN for a gap, and for other text
    is_other: Array
    units: Array  # as `unit_of` gives them
    is_ambiguous: Array  # such as 1,113, where no cell of the column shows the decimal mark

    @property
    def unit(self) -> str:
        """The commonest, if any cell has one."""
        return next(iter(Counter(self.units[self.units != ""]).most_common(1)), ("",))[0]


def is_known_unit(unit: str) -> bool:
    return bool(_UNIT.fullmatch(unit))


def _readings(text: str) -> tuple[float, float, str]:
    """With a decimal point, with a decimal comma, and its unit."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    if truth := TRUTHS.get(text.lower()):
        return float(truth), float(truth), ""
    cell = _CELL.fullmatch(text)
    if not cell or (cell["after"] and not cell["space"] and not is_known_unit(cell["after"])):
        return math.nan, math.nan, ""
    sign = "-" * bool(cell["bracket"] or "-" in (cell["sign"], cell["late_sign"]))
    point, comma = (
        float(sign + re.sub(rf"[^0-9{mark}]", "", cell["digits"]).replace(",", ".") + cell["exponent"])
        if pattern.fullmatch(cell["digits"])
        else math.nan
        for mark, pattern in _DIGITS.items()
    )
    unit = cell["before"] or cell["after"] or ""
    return point, comma, unit if is_known_unit(unit) else unit.casefold().removesuffix("s")


def _table(texts: Iterable[str]) -> tuple[Array, Array, Array]:
    found = np.array([*map(_readings, texts)], object).reshape(-1, 3)
    return found[:, 0].astype(float), found[:, 1].astype(float), found[:, 2]


def decimal_mark(texts: pd.Series) -> str | None:
    """The one that most of these cells leave no doubt of."""
    point, comma, _ = _table(texts[texts.str.contains("[.,]")].unique()[:200])
    points, commas = (np.isnan(b[~np.isnan(a)]).sum() for a, b in ((point, comma), (comma, point)))
    return None if points == commas else "." if points > commas else ","


def parse_numbers(cells: pd.Series, decimal: str = ".") -> Numbers:
    """`decimal` decides only where the column's own cells do not."""
    none = np.zeros(len(cells), bool)
    found = Numbers(np.full(len(cells), np.nan), none, np.full(len(cells), "", object), none.copy())
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
        return replace(found, values=cells.to_numpy(np.float64, na_value=np.nan))
    text = as_text(cells)
    if decimal == ".":
        with suppress(pa.ArrowInvalid):  # a clean column needs no more
            clean = pa.array(text.mask(text == "")).cast(pa.float64())
            return replace(found, values=clean.to_numpy(zero_copy_only=False))
    is_typed = cells.map(type).isin((int, float)).to_numpy() if cells.dtype == object else none  # by Excel
    is_plain = (text.str.fullmatch(NUMBER, case=False) & ~text.str.fullmatch(_EITHER)).to_numpy(bool)
    is_plain = is_plain | (is_typed & (text != "").to_numpy(bool))
    found.values[is_plain] = text[is_plain].astype("float64")
    codes, others = text[~is_plain].factorize()
    point, comma, units = _table(others)
    shown = decimal_mark(text[~is_typed])
    first, second = (comma, point) if (shown or decimal) == "," else (point, comma)
    found.values[~is_plain], found.units[~is_plain] = (
        np.where(np.isnan(first), second, first)[codes],
        units[codes],
    )
    found.is_ambiguous[~is_plain] = ((abs(point - comma) > 0) & (shown is None))[codes]
    return replace(found, is_other=np.isnan(found.values) & ~text.str.lower().isin(GAPS).to_numpy(bool))
