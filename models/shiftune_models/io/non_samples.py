"""Rows beneath a table's header that are no samples: units, footnotes and totals."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.io.cells import as_text, holds_lists, is_gap
from shiftune_models.io.headers import FILE_NAME, SENTENCE, likeness
from shiftune_models.io.numbers import is_known_unit, is_measured, parse_numbers
from shiftune_models.io.spellings import NUMBER, plain

_LIKE_A_UNIT = r"[(\[].*[)\]]|.*[/°%].*|\S{1,4}|(?i:float|int|double|real|num|cont).*"
_TOTAL = r"(?:.* )?(?:sub-? ?)?totals?:?|totals? .*|(?:sum|summe|gesamt\w*|average|avg|mean|count):?"
_GLANCE = 20
_MOST_SUMMARIES = 5  # rows at the end of a table
# A sample's numbers may match by chance. A row is a total if that chance is below these.
_CHANCE_IF_NAMED, _CHANCE_IF_UNNAMED = 0.05, 1e-4


def has_units_row(cells: pd.DataFrame, categories: Collection[str]) -> bool:
    """Return whether the first row has units where the others have numbers, and nothing that they have."""
    if len(cells) < 3 or any(re.fullmatch(NUMBER, str(cell)) for cell in cells.iloc[0]):
        return False
    first = as_text(cells.iloc[0])
    measured = [name for name in cells if is_measured(cells[name].iloc[1:])]
    marks = first[measured]
    if np.isfinite(parse_numbers(marks).values).any() or any(holds_lists(cells[x][1:]) for x in measured):
        return False
    others = first.drop(measured)
    others = others[~others.isin(("", "-"))]
    words = marks[~is_gap(marks)]
    if words.empty:
        return bool(others.empty and (marks == "-").any())
    for name, cell in others.items():
        column = as_text(cells[name].iloc[1:])
        if (
            plain(cell) in categories
            or (column == cell).any()
            or likeness(cell, column[column != ""][:60]) > 0
        ):
            return False
    if words.str.match(r"[<>≤≥~]").any():  # it is a reading beyond what the instrument can measure
        return False
    # A sample may have a word such as `pending` in place of each number.
    is_unit = words.str.fullmatch(_LIKE_A_UNIT) | words.map(is_known_unit).astype(bool)
    return bool(is_unit.any() or words.nunique() > 1 or (others.empty and len(words) == 1))


def footnote_rows(text: pd.DataFrame, categories: Collection[str]) -> list[int]:
    """Return the lines of prose at the end that fill the first column alone, and are unlike its cells."""
    if min(text.shape) < 2 or any(text.iloc[-1, 1:].dropna()):
        return []
    first, rest = text.iloc[:, 0], text.iloc[:, 1:]
    is_short = rest.isna().all(axis=1)
    is_alone = is_short | ((rest.fillna("") == "").all(axis=1) & (rest.shape[1] > 1))
    is_last = _last_run(is_alone)
    usual, last = first[~is_alone], first[is_last]
    if usual.empty or last.empty:
        return []
    lengths = usual.str.split().map(len)
    is_prose = lengths.median() >= SENTENCE
    # A blank line or a missing separator sets a note apart, but a text may lack its separator too.
    is_apart = (text.index.to_series().diff() > 1)[is_last].cummax() | (not is_prose)
    has_colon = last.str.contains(":") & (not usual.str.contains(":").any())
    is_unlike = is_apart & (is_short[is_last] | has_colon) | is_measured(usual)
    if not is_prose:
        is_unlike |= (last.str.split().map(len) > 2 * lengths.max() + 1) & ~last.str.istitle()
    is_marked = last.str.contains(r"^[#`*]") & ~last.str[:1].isin(usual.str[:1].unique())
    is_note = is_marked | (last.str.contains(r"\D\s") & is_unlike)
    is_file = last.str.fullmatch(FILE_NAME) & (usual.str.fullmatch(FILE_NAME).mean() > 0.5)
    is_known = first.duplicated(keep=False)[is_last] | last.map(plain).isin(categories)
    return last.index[_last_run(is_note & ~is_file & ~is_known)].tolist()


def _last_run(flags: pd.Series) -> pd.Series:
    """Return the flags with only those true that are true from there to the end."""
    return flags[::-1].astype(bool).cummin()[::-1]


class Totals:
    """Finds the rows that sum up others. Only their numbers show that, since `Total` may be a name.

    Most files have none, so adding up starts once a row may be a total, by reading the earlier pages `again`.
    """

    def __init__(self, again: Iterator[pd.DataFrame], categories: Collection[str]) -> None:
        self._again = again
        self._categories = categories
        self._columns: list[str] = []
        self._tallies = np.zeros((2, 3, 1))  # of the whole table, and of the rows since the last total

    def rows(self, number: int, cells: pd.DataFrame, decimal: str, is_last: bool) -> list[int]:
        """Return the totals on the page with this number. Each page has to be given, in order."""
        if len(cells) < 4 and not number:
            return []
        is_named = _are_named_totals(cells, self._categories)
        is_candidate = is_named.copy()
        is_candidate[-1] |= is_last and _ends_with_largest(cells, decimal)
        if is_candidate.any() and not self._columns:
            self._columns = [name for name, own in cells.items() if is_measured(own) and not holds_lists(own)]
            for earlier in islice(self._again, number if self._columns else 0):
                self._tallies = self._tallies + _tally(self._numbers(earlier, decimal))
        if not self._columns:
            return []
        values = self._numbers(cells, decimal)
        spread = np.ma.filled(np.ma.masked_invalid(values[~is_candidate]).std(axis=0), 0.0)
        tries = int(is_candidate.sum())
        # Some reports put their total first.
        found = [0] if is_named[0] and _sums_up(values[0], _tally(values[1:]), spread, True, tries) else []
        start = len(found)
        for count, row in enumerate(np.flatnonzero(is_candidate)[start:]):
            if count >= _GLANCE and not found and row < len(cells) - _MOST_SUMMARIES:
                continue  # `Average` is a category here
            self._tallies = self._tallies + _tally(values[start:row])
            if any(_sums_up(values[row], tally, spread, is_named[row], tries) for tally in self._tallies):
                found.append(row)
            else:
                self._tallies += _tally(values[row : row + 1])
            self._tallies[1] = 0
            start = row + 1
        self._tallies = self._tallies + _tally(values[start:])
        return cells.index[found].tolist()

    def _numbers(self, cells: pd.DataFrame, decimal: str) -> Array:
        columns = cells.reindex(columns=self._columns).items()
        values = np.column_stack([parse_numbers(own, decimal).values for _, own in columns])
        return np.where(np.isfinite(values), values, np.nan)


def _are_named_totals(cells: pd.DataFrame, categories: Collection[str]) -> Array:
    """Return which rows have a word for a total, in a column where it is no usual value."""
    texts = [as_text(x) for _, x in cells.items() if x.dtype.kind == "O" and not holds_lists(x)]
    every = pd.concat([pd.Series(dtype="string"), *texts], ignore_index=True)  # one search is quicker
    has_word = every.str.fullmatch(_TOTAL, case=False).to_numpy(bool).reshape(len(texts), len(cells))
    is_telling = [
        0 < own.sum() <= max(len(own) / 2, _MOST_SUMMARIES)
        and not any(plain(word) in categories for word in text[own].unique())
        for text, own in zip(texts, has_word, strict=True)
    ]
    return np.asarray(has_word[np.array(is_telling, bool)].any(axis=0))


def _ends_with_largest(cells: pd.DataFrame, decimal: str) -> bool:
    """Return whether most of the last row's numbers exceed those above them, as sums do."""
    tail = cells.iloc[-_GLANCE:, :: 1 + cells.shape[1] // _GLANCE].to_numpy(object)
    texts = pd.Series([str(cell) for cell in tail.ravel()])
    sizes = np.nan_to_num(np.abs(parse_numbers(texts, decimal).values)).reshape(tail.shape)
    is_largest = sizes[-1] > sizes[:-1].max(axis=0, initial=0)
    return bool(is_largest.any() and 2 * is_largest.sum() >= np.count_nonzero(sizes[-1]))


def _tally(values: Array) -> Array:
    """Return each column's sum, its count of numbers, and its count of those that are not 0."""
    terms = np.nan_to_num(values)
    return np.array([terms.sum(axis=0), (~np.isnan(values)).sum(axis=0), (terms != 0).sum(axis=0)])


def _sums_up(row: Array, tally: Array, spread: Array, is_named: bool, tries: int) -> bool:
    """Return whether it matches sums, means or counts more closely than one of `tries` samples would."""
    is_given = ~np.isnan(row) & (row != 0) & (tally[1] > 0)
    row = row[is_given]
    sums, counts, terms = tally[:, is_given]
    means = sums / counts
    # It is shown to as many decimals as it has, and the rows that it sums up may have been rounded too.
    decimals = np.sum([np.round(row, places) != row for places in range(7)], axis=0)
    tolerance = np.maximum(0.51 * 10.0**-decimals, 2e-4 * np.abs(row))

    def chances(expected: Array, is_possible: Array) -> Array:
        usual = np.max([spread[is_given], np.abs(expected - means), tolerance], axis=0)
        return np.where(is_possible & (np.abs(row - expected) <= tolerance), tolerance / usual, np.inf)

    if not is_named:
        return bool(len(row) > 1 and chances(sums, terms > 2).prod() < _CHANCE_IF_UNNAMED)
    best = np.min([chances(sums, counts > 0), chances(means, counts > 1), chances(counts, counts > 2)], 0)
    most = _CHANCE_IF_NAMED if np.isfinite(best).all() else _CHANCE_IF_NAMED**2 / len(row)
    return bool(np.minimum(best, 1).prod() * tries < most)
