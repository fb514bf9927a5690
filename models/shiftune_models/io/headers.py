"""Which of a table's first rows is its header, and what the columns are called if none is."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from shiftune_models.errors import InputError, listed
from shiftune_models.io.cells import as_text, has_digits, is_gap
from shiftune_models.io.numbers import is_measured, parse_numbers
from shiftune_models.io.spellings import GAPS, NUMBER, bare, plain

FILE_NAME = r".*\.[A-Za-z]\w{1,4}"
SENTENCE = 4  # words
_HEADER_WORDS = ("label", "class", "id", "path", "file", "filename")
_NAMING_WORDS = (*_HEADER_WORDS, "text", "target", "name", "date", "time", "image", "review", "comment")
_MOST_VOTERS = 40  # columns that are asked whether a row is a header


@dataclass(frozen=True)
class Known:
    """What a model knows of its tables. It settles what a few rows leave in doubt."""

    numbers: frozenset[str] | None = None  # the `bare` names of its columns of numbers
    categories: frozenset[str] = frozenset()  # in their `plain` spelling
    names: frozenset[str] = frozenset()  # the `bare` names of the columns that have a role, such as the label
    headers: tuple[tuple[str, ...], ...] = ()  # that a file without one may stand for, the fullest first


@dataclass(frozen=True)
class Header:
    row: int  # the samples lie beneath it
    names: pd.Series  # by the place of their column
    is_written: bool | None = True  # None if the row that gives the names could also be a sample


def find_header(path: Path, head: pd.DataFrame, known: Known) -> Header:
    """Return the header of a table, given the text of its first rows."""
    top = _first_full_row(head)
    is_written = _has_header(head.loc[top:], known)
    if is_written is False:
        return Header(_first_sample(head, top) - 1, _missing_names(path, head.loc[top:], known), False)
    return Header(top, head.loc[top].dropna(), is_written)


def header_with(path: Path, head: pd.DataFrame, names: Sequence[str]) -> Header:
    """Return the first row that has these names. A table without a header may have just those columns."""
    for number, row in _plain_rows(head).items():
        if {*names} <= {*row}:
            return Header(number, head.loc[number].dropna())
    first = head.iloc[0].dropna()
    if len(first) != len(names) or _is_header(first, head.iloc[1:]):
        raise InputError(f"{path} has no header with the names {listed(names)}. Add or correct it.")
    return Header(0, pd.Series(names), False)


def _plain_rows(head: pd.DataFrame) -> dict[int, list[str]]:
    rows = zip(head.index.tolist(), head.head(60).fillna("").to_numpy(object).tolist(), strict=False)
    return {number: [*map(plain, row)] for number, row in rows if any(row)}


def _first_full_row(head: pd.DataFrame) -> int:
    """Return the header, or else the first sample. A title fills fewer cells."""
    rows = _plain_rows(head)
    # pandas and R leave the first column without a name.
    widths = {number: 1 + sum(map(bool, row[1:])) for number, row in rows.items()}
    usual = np.quantile(list(widths.values()), 0.75, method="higher")
    full = [n for n, row in rows.items() if widths[n] >= usual and 2 * len({*row}) > widths[n]] or list(rows)
    words = Counter(cell for row in rows.values() for cell in row if cell in _HEADER_WORDS)
    naming = [number for number in full[:10] if _holds_names(number, rows)]
    for number in (n for n in rows if n <= full[0] or n in naming):
        is_named = any(words[cell] == 1 or (words[cell] and number == full[0]) for cell in rows[number])
        if is_named and widths[number] >= max(usual - 1, min(usual, 3)):
            return number
    if not any(re.fullmatch(NUMBER, cell) for cell in rows[full[0]]):
        return full[0]
    if len(full) > 2 and full[1] in naming and full[2] not in naming:  # the first is a title with a year
        return full[1]
    above = max((number for number in rows if number < full[0]), default=None)
    return above if above and widths[above] >= max(usual - 2, 2) else full[0]


def _holds_names(number: int, rows: dict[int, list[str]]) -> bool:
    """Return whether the row has no number, and shares no value with a later one."""
    later = [row for other, row in rows.items() if other > number and row != rows[number]]
    cells = ((place, cell) for place, cell in enumerate(rows[number]) if cell)
    return not any(re.fullmatch(NUMBER, x) or any(row[place] == x for row in later) for place, x in cells)


def _has_header(rows: pd.DataFrame, known: Known) -> bool | None:
    first = rows.iloc[0].dropna()
    expected = known.headers[0] if known.headers else ()
    own = {*map(bare, first)}
    names = {*map(bare, expected), *(known.numbers or ())}
    shared = own & names
    if own & known.names or (shared and 2 * len(shared) >= min(len(first), len(names))):
        return True
    found = _is_header(first, rows.iloc[1:])
    if found is None and expected and not shared:
        has_numbers = first.str.fullmatch(NUMBER).any()
        return False if has_numbers or expected == _numbered_names(len(expected)) else None
    return found


def _is_header(first: pd.Series, rest: pd.DataFrame) -> bool | None:
    """Return whether a row names the columns beneath it, or is one more sample. None is a tie."""
    rest = rest[first.index].fillna("")
    # Joined files repeat their header, though not as often as a sample may recur.
    is_copy = (rest == first).all(axis=1)
    is_common = is_copy.sum() > max(len(rest) / 10, 2)
    rest = rest[~is_copy]
    values = parse_numbers(first).values
    numbers = values[~np.isnan(values)]
    counted = first[first.str.isdecimal().to_numpy(bool)].tolist()
    is_counted = any(counted == [*map(str, range(n, n + len(numbers)))] for n in (0, 1))
    if is_counted and len(counted) >= (3 if counted == first.tolist() and counted[0] == "0" else 5):
        return True  # pandas names columns so
    if rest.empty:
        return False if (first.str.split().map(len) > SENTENCE).any() else None
    places = np.unique(np.linspace(0, len(first) - 1, _MOST_VOTERS).round().astype(int))
    votes = []
    for place in places:
        votes.append(_vote(first.iloc[place], float(values[place]), rest.iloc[:, place]))
        if votes[-1] == -np.inf:
            return True
    steps = np.diff(numbers)
    is_scale = steps.tolist() == [1] or (len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0]))
    if is_scale and (np.isnan(values[places]) & np.less(votes, 0)).any():  # a name, and years or wavelengths
        return True
    is_repeated = len(numbers) and first[first != ""].duplicated().any()
    if sum(votes) > 0 or is_common or is_repeated or (sum(votes) == 0 and (numbers % 1).any()):
        return False
    return True if sum(votes) else None


def _vote(cell: str, value: float, column: pd.Series) -> float:
    """Return how like its column a cell is: above 0 for a sample, and minus infinity for a certain name."""
    column = column[column != ""]
    if cell.lower() in GAPS or is_gap(column).all():
        return 0
    if np.isnan(value) and cell in column.array:
        return 2
    if plain(cell) in _NAMING_WORDS:
        return -np.inf
    if not is_measured(column):
        return -np.inf if cell.isdecimal() and not has_digits(column) else likeness(cell, column)
    if np.isnan(value):
        return -np.inf
    values = parse_numbers(column).values
    values = values[np.isfinite(values)]
    if cell.isdecimal() and (values % 1 != 0).all():
        return -1
    is_near = len(values) < 10 or values.min() - np.ptp(values) <= value <= values.max() + np.ptp(values)
    return 1 if is_near else -1


def likeness(cell: str, column: pd.Series) -> int:
    """Return 1 if a text is like the column's, less than 0 if it is unlike them, and otherwise 0."""
    if cell in column.array or (re.fullmatch(FILE_NAME, cell) and column.str.fullmatch(FILE_NAME).all()):
        return 1
    is_prose = column.str.split().map(len).median() >= SENTENCE
    if is_prose and re.fullmatch(r"\w+", cell):  # this outweighs a name that is a class too: message,spam
        return -2
    own, *others = (re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", text)) for text in (cell, *column))
    if all("0" in shape for shape in others) and len({*others}) <= 2:  # they are dates or ids
        return 1 if own in others else -1
    if 2 * column.nunique() <= len(column):
        return -1
    return int(is_prose and not cell.endswith(("?", ":")) and len(cell.split()) > SENTENCE)


def _first_sample(head: pd.DataFrame, top: int) -> int:
    """Return the row at which a table without a header starts. Rows with gaps may look like titles."""
    rest = head.loc[top:].dropna(axis=1, how="all")
    for number, row in head.loc[: top - 1, rest.columns][::-1].iterrows():
        if row.isna().any() or ((row != "").any() and _is_header(row, rest)):
            break
        top = int(number)
    return top


def counts_rows(cells: pd.Series) -> bool:
    return len(cells) > 2 and as_text(cells).tolist() == [*map(str, range(len(cells)))]


def _numbered_names(count: int) -> tuple[str, ...]:
    return tuple(f"column_{number}" for number in range(1, count + 1))


def _missing_names(path: Path, rows: pd.DataFrame, known: Known) -> pd.Series:
    places = rows.iloc[0].dropna().index
    used = np.flatnonzero((rows[places].fillna("") != "").any())
    start, end = used[0], used[-1] + 1
    # Empty columns at the sides are a sheet's margin or a closing separator, unless they are expected.
    spans = [(0, len(places)), (0, len(places) - 1), (start, end)]
    if known.headers and counts_rows(rows[places[0]]) and bare(known.headers[0][0]) not in known.names:
        spans.insert(0, (1, len(places)))  # pandas has saved its index
    for (left, right), names in product(spans, known.headers or [_numbered_names(end - start)]):
        if len(names) == right - left and right >= end:
            return pd.Series(names, places[left:right]).reindex(places, fill_value="")
    raise InputError(
        f"{path} has no header, and its {end - start} columns do not match the source's "
        f"{len(known.headers[0])}, with or without the label. Add a first row that names them."
    )
