"""Rows that sum up other rows. Only their numbers show that, since `Total` may be a name."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Page:
    cells: pd.DataFrame
    decimal: str

    def numbers(self, names: list[str]) -> Array:
        columns = (self.cells.get(name, pd.Series(np.nan, self.cells.index)) for name in names)
        values = np.column_stack([parse_numbers(cells, self.decimal).values for cells in columns])
        return np.where(np.isfinite(values), values, np.nan)


def total_rows(
    page: Page,
    previous: Page | None,
    earlier: Callable[[], Iterable[Page]] | None,
    categories: Collection[str],
) -> list[int]:
    """Return the rows of a page whose numbers are the sums, means or counts of others.

    `previous` is the page before, with its totals. For a file's last page, `earlier` reads the samples of all
    pages before it again.
    """
    cells = page.cells
    if len(cells) < _FEWEST_ROWS and previous is None:
        return []
    groups = _named_rows(cells, categories)
    is_named = _any_of(groups, len(cells))
    may_end = earlier is not None and not is_named[-1] and _stands_out(page, previous)
    if not is_named.any() and not may_end:
        return []
    known = cells[~is_named] if previous is None else previous.cells
    names = [name for name, own in known.items() if is_measured(own) and not holds_lists(own)]
    if not names:
        return []
    values = page.numbers(names)
    above = values[:0]
    if previous is not None:
        above = previous.numbers(names)
        above[_any_of(_named_rows(previous.cells, categories), len(above))] = np.inf
    spread = _spread(np.vstack([above, values[:-1][~is_named[:-1]]]))
    found = _subtotals(np.vstack([above, values]), len(above), groups, spread)
    if earlier is None:
        return cells.index[found].tolist()
    candidates = np.zeros(len(cells), bool)
    candidates[-_LAST_ROWS:] = is_named[-_LAST_ROWS:]
    candidates[0] |= is_named[0] and previous is None  # some reports put their total first
    candidates[-1] |= may_end
    if (candidates & ~found).any():
        samples = values[~found & ~candidates]
        before = sum(_tally(other.numbers(names)) for other in earlier())
        for row in np.flatnonzero(candidates & ~found):
            # The other candidates may be samples that only have such a name.
            others = values[candidates & ~found & (np.arange(len(cells)) < row)]
            tallies = before + _tally(samples), before + _tally(samples) + _tally(others)
            found[row] = any(_sums_up(values[row], tally, spread, is_named[row]) for tally in tallies)
    return cells.index[found].tolist()


def _named_rows(cells: pd.DataFrame, categories: Collection[str]) -> list[Array]:
    """Return, for each column that has a word for a total in some rows, which rows those are."""
    texts = [as_text(x) for _, x in cells.items() if x.dtype.kind == "O" and not holds_lists(x)]
    every = pd.concat([pd.Series(dtype="string"), *texts], ignore_index=True)  # for one search
    has_word = every.str.fullmatch(_WORD, case=False).to_numpy(bool).reshape(len(texts), len(cells))
    return [
        own
        for text, own in zip(texts, has_word, strict=True)
        if 0 < 2 * own.sum() <= max(len(own), 2 * _LAST_ROWS)
        and not any(plain(word) in categories for word in text[own].unique())
    ]


def _any_of(groups: list[Array], count: int) -> Array:
    return np.asarray(np.any([np.zeros(count, bool), *groups], axis=0))


def _stands_out(page: Page, previous: Page | None) -> bool:
    """Return whether the last row is worth checking. That reads a file of several pages once more."""
    if previous is None:
        return True
    usual, last = (
        np.nan_to_num(
            np.abs(parse_numbers(pd.Series(x.to_numpy(object).ravel()).map(str), page.decimal).values)
        )
        for x in (previous.cells.tail(_GLANCE), page.cells.tail(1).reindex(columns=previous.cells.columns))
    )
    largest = usual.reshape(-1, len(last)).max(axis=0)
    return bool(((last > 100 * largest) & (largest > 0)).sum() > 1)


def _spread(values: Array) -> Array:
    return np.ma.filled(np.ma.masked_invalid(values).std(axis=0), 0.0)


def _tally(values: Array) -> Array:
    """Return each column's sum, its count of numbers, and its count of those that are not 0."""
    terms = np.nan_to_num(values)
    return np.array([terms.sum(axis=0), (~np.isnan(values)).sum(axis=0), (terms != 0).sum(axis=0)])


def _subtotals(values: Array, start: int, groups: list[Array], spread: Array) -> Array:
    """Return which rows from `start` on sum up those since the one before. Earlier ones are infinite."""
    found = np.zeros(len(values) - start, bool)
    ends = np.asarray(np.isinf(values).any(axis=1))
    ends[start:] = _any_of(groups, len(found))
    bounds = np.r_[-1, np.flatnonzero(ends)]
    for is_named in groups:
        rows = np.flatnonzero(is_named)
        passed = []
        for count, row in enumerate(rows, 1):
            first = bounds[np.searchsorted(bounds, start + row) - 1] + 1
            if _sums_up(values[start + row], _tally(values[first : start + row]), spread, is_named=True):
                passed.append(row)
            if count == _GLANCE and 2 * len(passed) < count:
                break
        # Among the many rows of a category called `Average`, a few match by chance.
        found[passed] = 2 * len(passed) >= len(rows) - (len(rows) > 2)
    return found


def _sums_up(row: Array, tally: Array, spread: Array, is_named: bool) -> bool:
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
    chance = np.minimum(best, 1).prod()
    is_mostly = 2 * np.isfinite(best).sum() > len(row)
    return bool(chance < (_CHANCE_IF_NAMED if is_mostly else _CHANCE_IF_NAMED**2 / max(len(row), 1)))
