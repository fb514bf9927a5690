"""A column's cells, whatever type their file gave them."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from shiftune_models.io.spellings import GAPS


def cell_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():  # a gap turns a column of whole numbers into floats
        return str(int(cell))
    return str(cell).strip()


def as_text(cells: pd.Series) -> pd.Series:
    """Return the cells as trimmed text. A missing one is empty."""
    if isinstance(cells.dtype, pd.StringDtype):
        text = compute.utf8_trim_whitespace(pa.array(cells.array).fill_null(""))  # in half of pandas' time
        return pd.Series(pd.arrays.ArrowStringArray(text), cells.index, name=cells.name, copy=False)
    return cells.astype(object).map(cell_text).where(cells.notna(), "").astype("string")


def is_gap(cells: pd.Series, spellings: Collection[str] = GAPS) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells) or holds_lists(cells):
        return cells.isna()
    return as_text(cells).str.lower().isin(spellings)


def holds_lists(cells: pd.Series) -> bool:
    """Return whether its cells are lists of numbers, as those of Parquet and of data frames can be."""
    first = next(iter(cells.dropna()), None) if cells.dtype == object else None
    return isinstance(first, list | tuple | np.ndarray) and np.asarray(first).dtype.kind in "buif"


def is_empty(cells: pd.Series) -> pd.Series:
    """Return which cells hold nothing. Unlike a gap, `none` or `NA` may be a category."""
    return is_gap(cells, [""])


def has_digits(cells: pd.Series) -> bool:
    return any(re.search(r"\d", str(cell)) for cell in cells.dropna().unique())
