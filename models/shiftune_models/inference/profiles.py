"""The profile of the data that a model was adapted to, and comparing other data with it."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import safetensors.numpy

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.gauges import Gauge, Gauges
from shiftune_models.inputs import kind_of
from shiftune_models.io.documents import check_version
from shiftune_models.validation.profile import Profile, Tally, projected

PROFILE_VERSION = 1
PROFILED_ROWS, FEWEST_ROWS = 3000, 8
MOST_UNUSUAL = 100
LEVEL = 0.01  # the chance of a false alarm, over all gauges
LEAST_GAP = 0.05  # among many samples, even a shift that harms nothing is beyond chance
_WILD = 2  # times the usual distance. Without a shift, some samples are a little far by chance
_INPUTS, _CHUNK = "inputs", 128
_CONTENT = Gauge("what the samples show", is_ordered=False)
_WHOLE = Gauge("the samples as a whole", is_ordered=False)

Gauged = dict[str, Gauges]  # by what they are measured on


def profiled_rows(count: int) -> Array:
    """A random sample. A store's first rows are none where rows repeat."""
    return np.sort(np.random.default_rng(0).permutation(count)[:PROFILED_ROWS])


def read_gauges(model: ModelConfig, samples: Array, features: Array | None) -> Gauged:
    """Of the samples themselves, and of what each frozen backbone sees in them."""
    found = {_INPUTS: kind_of(model).gauges(model, samples)}
    if model.frozen and features is not None:
        for part in model.parts():
            found[f"features of {part.label}"] = {_CONTENT: projected(part.trained_part(features))}
    return found


def _side_by_side(gauges: Gauges) -> Array:
    return np.hstack(list(gauges.values()))


def stored_gauges(model: ModelConfig, samples: Array, features: Array | None) -> Iterator[Gauged]:
    """Of a random sample of arrays that may be larger than memory."""
    rows = profiled_rows(len(samples))
    for own in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
        yield read_gauges(model, samples[own], None if features is None else features[own])


@dataclass(frozen=True)
class Profiles:
    groups: Mapping[str, Profile]

    @classmethod
    def of(cls, chunks: Iterable[Gauged]) -> Self | None:
        """None if the samples are too few. Of many, it keeps a random sample."""
        random, keys, kept = np.random.default_rng(0), np.zeros(0), dict[str, Array]()
        for chunk in chunks:
            new = {name: _side_by_side(gauges) for name, gauges in chunk.items()}
            keys = np.concatenate([keys, random.random(len(new[_INPUTS]))])
            keys = keys[order := np.argsort(keys)[:PROFILED_ROWS]]
            kept = {name: np.concatenate([kept.get(name, own[:0]), own])[order] for name, own in new.items()}
        return (
            cls({name: Profile.of(own) for name, own in kept.items()}) if len(keys) >= FEWEST_ROWS else None
        )

    def to_bytes(self) -> bytes:
        arrays = {f"{name}/{key}": x for name, own in self.groups.items() for key, x in vars(own).items()}
        arrays = {key: np.ascontiguousarray(values) for key, values in arrays.items()}
        return safetensors.numpy.save(arrays | {"version": np.array([PROFILE_VERSION])})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, groups = safetensors.numpy.load(content), dict[str, dict[str, Array]]()
        check_version(int(arrays.pop("version")[0]), PROFILE_VERSION, "The model's profile")
        for key, values in arrays.items():
            name, _, field = key.rpartition("/")
            groups.setdefault(name, {})[field] = values
        return cls({name: Profile(**own) for name, own in groups.items()})


@dataclass(frozen=True)
class Change:
    """What has moved. `size` runs from 0 to 1, at which no new value is like an old one."""

    name: str
    is_column: bool
    size: float
    direction: str  # higher, lower or different

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Comparison:
    """It holds counts, and no samples."""

    def __init__(self, profiles: Profiles, config: Config) -> None:
        self._profiles, data = profiles, config.data
        self._worth = data.stride / data.window if data.window and data.stride else 1
        self._tallies: dict[str, tuple[Tally, list[Gauge]]] = {}
        self._unusual: list[tuple[float, str]] = []

    def add(self, chunk: Gauged, ids: Sequence[str] = ()) -> None:
        oddness = []
        for name in sorted(chunk.keys() & self._profiles.groups.keys()):
            if name not in self._tallies:
                self._tallies[name] = Tally(self._profiles.groups[name]), _owners(chunk[name])
            oddness.append(self._tallies[name][0].add(_side_by_side(chunk[name])))
        found = [(x, own) for x, own in zip(np.max(oddness, axis=0).tolist(), ids, strict=False) if x > 1]
        self._unusual = heapq.nlargest(MOST_UNUSUAL, [*self._unusual, *found])

    def changes(self) -> list[Change]:
        """Those beyond chance, by Bonferroni's bound. The largest is first."""
        tests, found = sum(len(owners) for _, owners in self._tallies.values()), dict[str, Change]()
        for tally, owners in self._tallies.values():
            for gauge, gap, chance in zip(owners, tally.gaps(), tally.chances(self._worth), strict=True):
                name, size = gauge.name, round(abs(float(gap)), 4)
                if chance * tests < LEVEL and size >= max(
                    LEAST_GAP, found[name].size if name in found else 0
                ):
                    direction = ("higher" if gap > 0 else "lower") if gauge.is_ordered else "different"
                    found[name] = Change(name, gauge.is_column, size, direction)
        if len(found) > 1:
            found.pop(_WHOLE.name, None)  # it adds nothing to what has a name
        return sorted(found.values(), key=lambda change: (-change.size, change.name))

    def unusual(self, is_shifted: bool) -> list[str]:
        """The ids of the samples that are least like the profile's, the oddest first."""
        return [name for oddness, name in self._unusual if is_shifted or oddness > _WILD]

    def unusual_share(self) -> float:
        return max(tally.unusual_share() for tally, _ in self._tallies.values())


def _owners(gauges: Gauges) -> list[Gauge]:
    """Of each value. Only a gauge's first has its order: a column's second marks its gaps."""
    each = (
        replace(gauge, is_ordered=gauge.is_ordered and not n)
        for gauge, values in gauges.items()
        for n in range(values.shape[1])
    )
    return [*each, _WHOLE]
