"""Drift tests: which values of new data differ from a stored profile by more than chance allows."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.inference.column_profiles import ColumnProfile, ColumnReader, gap_kinds
from shiftune_models.inference.profiles import INPUTS, IndicatorSets, Profiles, side_by_side
from shiftune_models.validation.column_tests import Excerpt, Outcome, ValueTests
from shiftune_models.validation.profile import DIRECTIONS, Tally

MOST_UNUSUAL = 100
LEVEL = 0.01  # This is the chance of a false alarm, over all tests.
# A column's filling is how many of its cells are missing, out of range, tied or repeated. A real change in
# that is far beyond chance, so its tests need only this share of LEVEL.
_FILLINGS_SHARE = 0.25
LEAST_GAP = 0.05  # A smaller Kolmogorov-Smirnov statistic is harmless, even where it is significant.
_WILD = 2  # Without a shift, an outlier needs this many times the usual distance: some are far by chance.
_WHOLE = Indicator("the samples as a whole", is_ordered=False)


@dataclass(frozen=True)
class Change:
    """What has moved. `size` runs from 0 to 1, at which no new value is like an old one.

    `filling` says so if a column is now filled in another way.
    """

    name: str
    is_column: bool
    size: float
    direction: str  # higher, lower or different
    filling: str = ""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


Test = tuple[float, Change]  # The float is the p-value of that change.


class Comparison:
    """Compare new samples with a profile, a chunk at a time. It keeps counts, and no samples."""

    def __init__(self, profiles: Profiles, config: Config) -> None:
        data = config.data
        self._profiles = profiles
        # Windows that overlap each count as less than one independent sample.
        self._worth = data.stride / data.window if data.window and data.stride else 1
        self._columns = config.model.columns
        self._tallies: dict[str, tuple[Tally, list[Indicator]]] = {}
        self._unusual: list[tuple[float, str]] = []

    def add(self, chunk: IndicatorSets, ids: Sequence[str] = ()) -> None:
        oddness = []
        for name in sorted(chunk.keys() & self._profiles.groups.keys()):
            if name not in self._tallies:
                self._tallies[name] = Tally(self._profiles.groups[name]), _owners(chunk[name])
            oddness.append(self._tallies[name][0].add(side_by_side(chunk[name])))
        found = [(x, own) for x, own in zip(np.max(oddness, axis=0).tolist(), ids, strict=False) if x > 1]
        self._unusual = heapq.nlargest(MOST_UNUSUAL, [*self._unusual, *found])

    def changes(self, columns: ColumnReader | None = None) -> list[Change]:
        """Return the changes that are significant after Bonferroni's correction, the largest first.

        Without the `columns` in their order, rows count as independent.
        """
        tests = list(self._tests(columns))
        found: dict[str, Change] = {}
        counts = Counter(bool(change.filling) for _, change in tests)
        for p_value, change in tests:
            is_filling = bool(change.filling)
            level = LEVEL * (_FILLINGS_SHARE if is_filling else 1 - _FILLINGS_SHARE)
            if not p_value * counts[is_filling] < level:
                continue
            other = found.get(change.name, change)
            largest = max(other, change, key=_clarity)
            found[change.name] = replace(largest, filling=other.filling or change.filling)
        if len(found) > 1:
            found.pop(_WHOLE.name, None)  # it adds nothing to what has a name
        return sorted(found.values(), key=lambda change: (-change.size, change.name))

    def _tests(self, columns: ColumnReader | None) -> Iterator[Test]:
        rows = columns and columns.values()
        profile = self._profiles.columns
        for name, (tally, owners) in self._tallies.items():
            if name == INPUTS and profile and columns and rows:
                yield from self._column_tests(tally, owners, profile, rows, columns.gaps())
            else:
                yield from _moves(owners, tally.gaps(), tally.chances(self._worth))

    def _column_tests(
        self,
        tally: Tally,
        owners: list[Indicator],
        profile: ColumnProfile,
        rows: Excerpt,
        missing: Excerpt | None,
    ) -> Iterator[Test]:
        is_column = np.array([indicator.is_column for indicator in owners])
        named = [indicator for indicator in owners if indicator.is_column]
        tests = ValueTests(profile.values, rows)
        excess = np.zeros(len(owners))
        excess[is_column] = tests.excess.old + tests.excess.new
        # A covariance from few independent rows makes all later rows seem far.
        excess[-1] = excess.max() + (min(len(owners), DIRECTIONS) ** 1.5 * tests.excess.old.mean()) ** 2
        freedom = np.full(len(owners), 1e9)
        freedom[is_column] = tests.freedom
        yield from _moves(owners, tally.gaps(), tally.chances(self._worth, excess, freedom))
        yield from _moves(named, tally.gaps()[is_column], tests.level())
        if profile.gaps and missing:
            flags = [(column.name, kind) for column in self._columns for kind in gap_kinds(column)]
            yield from _fillings(flags, profile.gaps.test(missing, tests.copies))
        yield from _fillings([(x.name, "lie outside the old values") for x in named], tests.wild())
        yield from _fillings([(x.name, "hold its commonest value") for x in named], tests.ties())
        yield from _fillings([(x.name, "repeat another's value") for x in named], tests.repeats())

    def unusual(self, is_shifted: bool) -> list[str]:
        """Return the ids of the samples that are least like the profile's, the oddest first."""
        return [name for oddness, name in self._unusual if is_shifted or oddness > _WILD]

    def unusual_share(self) -> float:
        return max(tally.unusual_share() for tally, _ in self._tallies.values())


def _clarity(change: Change) -> float:
    """Return its size, with a bonus for having a direction, since that tells the user more."""
    return change.size * (1 if change.direction == "different" else 1.25)


def _moves(owners: Sequence[Indicator], statistics: Array, p_values: Array) -> Iterator[Test]:
    for indicator, statistic, p_value in zip(owners, statistics.tolist(), p_values.tolist(), strict=True):
        size = round(abs(statistic), 4)
        direction = ("higher" if statistic > 0 else "lower") if indicator.is_ordered else "different"
        is_nearer = indicator == _WHOLE and statistic < 0  # The profile's own samples lie nearer too.
        yield (
            1.0 if size < LEAST_GAP or is_nearer else p_value,
            Change(indicator.name, indicator.is_column, size, direction),
        )


def _fillings(flags: Sequence[tuple[str, str]], outcome: Outcome) -> Iterator[Test]:
    for (name, kind), p_value, old, new in zip(flags, *outcome, strict=True):
        filling = f"{new:.1%} of its cells {kind}, against {old:.1%}"
        yield p_value, Change(name, True, round(abs(float(new - old)), 4), "different", filling)


def _owners(indicators: Indicators) -> list[Indicator]:
    """Return the indicator that each value belongs to, and last the one for the distance from the centre.

    Only an indicator's first value is ordered, since a column's second marks its missing cells.
    """
    each = (
        replace(indicator, is_ordered=indicator.is_ordered and not n)
        for indicator, values in indicators.items()
        for n in range(values.shape[1])
    )
    return [*each, _WHOLE]
