"""Tests of a batch's columns against those of earlier data, which allow for rows that are not independent."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from shiftune_models.arrays import Array
from shiftune_models.validation.dependence import Dependence, is_dependent, is_sorted, ranks_of

_MOST_COPIED = 1 / 25  # the share of pairs of rows. Rows that are more alike than that are stuck
_LEAST_MOVE, _FARTHEST = 0.3, 20  # deviations
_MOST_CROWDED = 20  # times as dense as the old values


@dataclass(frozen=True)
class Excerpt:
    """A random sample of a table's rows, in their order."""

    values: Array
    total: int


class Outcome(NamedTuple):
    """One test of each column."""

    chances: Array  # of such a change, without drift
    old: Array  # the share of rows that the test counts, in each table
    new: Array


@dataclass(frozen=True)
class Variances:
    """It holds each column's variance of a share of each table's rows, as a multiple of one row's."""

    old: Array
    new: Array

    def chance_of_more(self, old: Array, new: Array) -> Array:
        """Return the chance that the new table has this many of the counted rows, or more."""
        old_rows, new_rows = 1 / self.old, 1 / self.new
        counted = (new * new_rows).clip(1e-9)
        chances = scipy.special.betainc(counted, old * old_rows + 1, new_rows / (old_rows + new_rows))
        return np.where(new > old, chances, 1.0)


def _commonest(values: Array) -> Array:
    """Return which rows hold their column's commonest value."""
    found = [np.unique(column, return_counts=True, equal_nan=False) for column in values.T]
    return values == np.array([distinct[counts.argmax()] for distinct, counts in found])


def _variances(old: Dependence, new: Dependence, copies: Array) -> Variances:
    """Return both tables' variances. Old rows without dependence may be shuffled, so the new ones give it."""
    is_known = old.times.max(axis=0) > 1

    def variance(count: int, total: int) -> Array:
        return 1 / count + np.where(is_known, old.excess(total), new.excess(total))

    return Variances(variance(*old.sizes) + copies[0], variance(*new.sizes) + copies[1])


@dataclass(frozen=True)
class ValueProfile:
    """What a table's values were like, beside their quantiles."""

    centre: Array
    spread: Array
    lowest: Array
    highest: Array
    ties: Array  # the share of the commonest value
    repeats: Array  # the share of the different rows whose value an earlier one has too
    equal_pairs: Array  # the share of pairs of rows that are identical
    sizes: Array
    times: Array  # these two are of a Dependence
    tie_times: Array

    @classmethod
    def of(cls, rows: Excerpt, like: "ValueProfile | None" = None) -> Self:
        """Summarise the rows. A short stretch of a slow series is narrower than the table it is `like`."""
        values = rows.values.astype(np.float64)
        spread, is_tied = values.std(axis=0), _commonest(values)
        narrowing = np.square(spread / np.maximum(like.spread, spread).clip(1e-300)) if like else 1.0
        ranks = ranks_of(values)  # the share of rows below any value follows both level and spread
        level, width = (
            Dependence.of(ranks, rows.total, narrowing),
            Dependence.of(abs(ranks - 0.5), rows.total),
        )
        times = np.stack([np.maximum(level.times, width.times), Dependence.of(is_tied, rows.total).times])
        if times[0].max() > 1 and is_sorted(values):
            times[:] = 1
        different, counts = np.unique(values, axis=0, return_counts=True)
        return cls(
            *(np.sort(values, axis=0).mean(axis=0), spread, values.min(axis=0), values.max(axis=0)),
            is_tied.mean(axis=0),
            (np.diff(np.sort(different, axis=0), axis=0) == 0).sum(axis=0) / len(different),
            np.array([counts @ (counts - 1) / (len(values) * (len(values) - 1))]),
            level.sizes,
            *times,
        )


class ValueTests:
    def __init__(self, old: ValueProfile, rows: Excerpt) -> None:
        self._old, self._values = old, rows.values.astype(np.float64)
        self._new = new = ValueProfile.of(rows, old)
        pairs = np.concatenate([old.equal_pairs, new.equal_pairs])
        by_chance = 0 if old.ties.min() < _MOST_COPIED / 4 else pairs.min()
        self.copies = (pairs - by_chance) * (pairs < _MOST_COPIED)
        self.variances = self._variances(old.times, new.times)
        # The variance that each table has beyond that of independent rows.
        self.excess = Variances(self.variances.old - 1 / old.sizes[0], self.variances.new - 1 / new.sizes[0])
        earlier, later = Dependence(old.times, old.sizes), Dependence(new.times, new.sizes)
        freedom = np.where(old.times.max(axis=0) > 1, earlier.freedom(), later.freedom())
        measured = (self.excess.old + self.excess.new) / (self.variances.old + self.variances.new)
        self.freedom = freedom / measured.clip(1e-3) ** 2  # by Satterthwaite's rule
        # However slowly a column moves, its values tie by chance only as often as they lie close together.
        self._crowding = (old.spread / new.spread.clip(1e-30)).clip(1, _MOST_CROWDED)
        self._of_ties = self._variances(old.tie_times, np.ones_like(new.times))

    def _variances(self, old: Array, new: Array) -> Variances:
        return _variances(Dependence(old, self._old.sizes), Dependence(new, self._new.sizes), self.copies)

    def level(self) -> Array:
        """Return the chance of so large a move of both mean and median, by Student's t.

        Ranks cannot show any move in a few independent samples, however far it goes. A long tail counts as a
        larger deviation.
        """
        old = self._old
        reach = np.maximum(old.highest - old.centre, old.centre - old.lowest)
        scale = np.where(reach > 0, np.maximum(old.spread, reach / 3.5), np.inf)
        moves = ((self._values - old.centre) / scale).clip(-_FARTHEST, _FARTHEST)
        moved = np.abs([moves.mean(axis=0), np.median(moves, axis=0)]).min(axis=0)
        seen = (1 - self.variances.old).clip(0.01)  # a short series shows only this share of its variance
        distance = moved * np.sqrt(seen / (self.variances.old + self.variances.new))
        least = np.where(old.times.max(axis=0) > 1, _LEAST_MOVE, 1)  # among independent rows, ranks do better
        return np.where(moved > least, 2 * scipy.special.stdtr(self.freedom, -distance), 1.0)

    def ties(self) -> Outcome:
        """Test for a value that now fills many rows, as a default, an imputed mean or a stuck sensor does."""
        old, new = self._old.ties, self._new.ties
        slowest = (np.maximum(own.times, own.tie_times) for own in (self._old, self._new))
        usual = old * self._crowding
        chances = np.where(
            new > 5 * usual,
            self._of_ties.chance_of_more(usual, new),
            self._variances(*slowest).chance_of_more(old, new),
        )
        candidates = np.minimum(1 / old, len(self._values))
        return Outcome(np.where(new > 2 * old, chances * candidates, 1.0), old, new)

    def repeats(self) -> Outcome:
        """Test for values that recur where hardly any did, as they do once rounded or carried forward."""
        old, new = self._old.repeats, self._new.repeats
        count, total = self._old.sizes
        usual = (old + 1 / count) * self._crowding * max(total, len(self._values)) / count
        is_widespread = new > np.maximum(5 * usual, 3 * self._new.ties)
        return Outcome(np.where(is_widespread, self._of_ties.chance_of_more(usual, new), 1.0), old, new)

    def wild(self) -> Outcome:
        """Test for values outside all earlier ones by their whole range, or for one that recurs nearer.

        No slow wandering explains values that are extreme or scattered, or a batch that has left the range.
        """
        old = self._old
        width = (old.highest - old.lowest).clip(1e-6 * np.abs(old.centre) + 1e-30)
        outside = np.maximum(old.lowest - self._values, self._values - old.highest) / width
        has_left = (outside > 0.5).mean(axis=0) > 0.9
        is_stray = _commonest(np.where(outside > 0.1, self._values, np.nan))
        is_stray &= 2 * is_stray.sum(axis=0) > (outside > 0.1).sum(axis=0)
        is_wild = is_stray | np.where(has_left, outside > 0.5, outside > 1)
        share = is_wild.mean(axis=0)
        independent = Variances(*(1 / np.array([old.sizes[0], len(outside)]) + self.copies))
        is_plain = has_left | (outside.max(axis=0) > _FARTHEST) | ~is_dependent(is_wild)
        chances = [each.chance_of_more(0 * share, share) for each in (independent, self.variances)]
        return Outcome(np.where(is_plain, *chances), 0 * share, share)


@dataclass(frozen=True)
class GapProfile:
    """How often each column had no value, in each way."""

    shares: Array
    sizes: Array
    times: Array  # of a Dependence, since gaps often come in stretches

    @classmethod
    def of(cls, rows: Excerpt) -> Self:
        is_varied = rows.values.any(axis=0)
        found = Dependence.of(rows.values[:, is_varied], rows.total)
        times = np.ones((len(found.times), rows.values.shape[1]))
        times[:, is_varied] = found.times
        return cls(rows.values.mean(axis=0), found.sizes, times)

    def test(self, rows: Excerpt, copies: Array) -> Outcome:
        """Test for more gaps or fewer. Where there were none, even one stretch of them counts."""
        other = GapProfile.of(rows)
        old, new = self.shares, other.shares
        later = Dependence(np.where(old > 0, other.times, 1.0), other.sizes)
        variances = _variances(Dependence(self.times, self.sizes), later, copies)
        is_sparse = old > 0.5  # then it is the filled cells that are rare
        rare_old, rare_new = np.where(is_sparse, 1 - old, old), np.where(is_sparse, 1 - new, new)
        more = variances.chance_of_more(rare_old, rare_new)
        fewer = Variances(variances.new, variances.old).chance_of_more(rare_new, rare_old)
        is_large = np.abs(new - old) > np.minimum(np.minimum(rare_old, rare_new) / 2, 0.05)
        return Outcome(np.where(is_large, 2 * np.minimum(more, fewer), 1.0), old, new)
