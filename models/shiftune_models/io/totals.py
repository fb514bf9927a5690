"""Rows that sum up other rows. Only their numbers show that, since `Total` may be a name."""

from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.io.cells import as_text, holds_lists
from shiftune_models.io.layout import is_measured
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.spellings import plain

_WORD = r"(?:.* )?(?:sub-? ?)?totals?:?|totals? .*|(?:sum|summe|gesamt\w*|average|avg|mean|count):?"
_FEWEST_ROWS, _LAST_ROWS, _GLANCE = 4, 5, 20
# A sample's numbers may match by chance. A row is dropped if that chance is below these.
_CHANCE_IF_NAMED, _CHANCE_IF_UNNAMED = 0.05, 1e-4


class Totals:
    """Finds them in a file's pages, which it is shown in order.

    Most files have none, so pages are only added up, from `again`, once a row may be a total.
    """

    def __init__(self, again: Iterator[pd.DataFrame], categories: Collection[str]) -> None:
        self._again = again
        self._categories = categories
        self._names: list[str] = []
        self._read = self._added = 0  # pages
        self._whole = self._section = np.zeros((3, 1))

    def rows(self, number: int, cells: pd.DataFrame, decimal: str, is_last: bool) -> list[int]:
        """Return the rows of a page whose numbers are the sums, means or counts of others."""
        if len(cells) < _FEWEST_ROWS and not number:
            return []
        is_named = _are_named(cells, self._categories)
        is_candidate = is_named.copy()
        is_candidate[-1] |= is_last and _stands_out(cells, decimal)
        if is_candidate.any() and not self._names:
            self._names = [name for name, own in cells.items() if is_measured(own) and not holds_lists(own)]
        if not is_candidate.any() or not self._names:
            return []
        if number > self._added:
            for skipped in islice(self._again, self._added - self._read, number - self._read):
                self._add(self._numbers(skipped, decimal))
            self._read = number
        self._added = number + 1
        values = self._numbers(cells, decimal)
        spread = np.ma.filled(np.ma.masked_invalid(values[~is_candidate]).std(axis=0), 0.0)
        tries = int(is_candidate.sum())
        # Some reports put their total first.
        is_first = is_named[0] and _sums_up(values[0], _tally(values[1:]), spread, True, tries)
        found, start = [0] * bool(is_first), int(is_first)
        for count, row in enumerate(np.flatnonzero(is_candidate)[start:]):
            if count >= _GLANCE and not found and row < len(cells) - _LAST_ROWS:
                continue  # `Average` is a category here
            self._add(values[start:row])
            tallies = self._section, self._whole
            if any(_sums_up(values[row], tally, spread, is_named[row], tries) for tally in tallies):
                found.append(row)
            else:
                self._add(values[row : row + 1])
            self._section = np.zeros_like(self._whole)
            start = row + 1
        self._add(values[start:])
        return cells.index[found].tolist()

    def _numbers(self, cells: pd.DataFrame, decimal: str) -> Array:
        columns = cells.reindex(columns=self._names).items()
        values = np.column_stack([parse_numbers(own, decimal).values for _, own in columns])
        return np.where(np.isfinite(values), values, np.nan)

    def _add(self, values: Array) -> None:
        self._whole = self._whole + _tally(values)
        self._section = self._section + _tally(values)


def _are_named(cells: pd.DataFrame, categories: Collection[str]) -> Array:
    """Return which rows have a word for a total, in a column where it is no usual value."""
    texts = [as_text(x) for _, x in cells.items() if x.dtype.kind == "O" and not holds_lists(x)]
    every = pd.concat([pd.Series(dtype="string"), *texts], ignore_index=True)  # for one search
    has_word = every.str.fullmatch(_WORD, case=False).to_numpy(bool).reshape(len(texts), len(cells))
    is_telling = [
        0 < 2 * own.sum() <= max(len(own), 2 * _LAST_ROWS)
        and not any(plain(word) in categories for word in text[own].unique())
        for text, own in zip(texts, has_word, strict=True)
    ]
    return np.asarray(has_word[np.array(is_telling, bool)].any(axis=0))


def _stands_out(cells: pd.DataFrame, decimal: str) -> bool:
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
    """Return whether it matches more closely than any of `tries` samples would by chance."""
    is_given = ~np.isnan(row) & (row != 0) & (tally[1] > 0)
    row, spread, (sums, counts, terms) = row[is_given], spread[is_given], tally[:, is_given]
    means = sums / counts
    # It is shown to as many decimals as it has, and the rows that it sums up may have been rounded too.
    decimals = np.sum([np.round(row, places) != row for places in range(7)], axis=0)
    tolerance = np.maximum(0.51 * 10.0**-decimals, 2e-4 * np.abs(row))

    def chances(expected: Array, is_possible: Array) -> Array:
        usual = np.maximum(np.maximum(spread, np.abs(expected - means)), tolerance)
        return np.where(is_possible & (np.abs(row - expected) <= tolerance), tolerance / usual, np.inf)

    if not is_named:
        of_sums = chances(sums, terms >= _FEWEST_ROWS - 1)
        return bool(len(row) > 1 and np.isfinite(of_sums).all() and of_sums.prod() < _CHANCE_IF_UNNAMED)
    best = np.min(
        [chances(sums, counts > 0), chances(means, counts > 1), chances(counts, counts > 2)], axis=0
    )
    most = _CHANCE_IF_NAMED if np.isfinite(best).all() else _CHANCE_IF_NAMED**2 / len(row)
    return bool(np.minimum(best, 1).prod() * tries < most)
