"""The profile of the data that a model was adapted to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.data.samples import Samples
from shiftune_models.inference.column_profiles import (
    FEWEST_ROWS,
    PROFILED_ROWS,
    ColumnProfile,
    ColumnReader,
    Reservoir,
)
from shiftune_models.inputs import kind_of
from shiftune_models.io.documents import check_version
from shiftune_models.migrations.profiles import upgrade_profile
from shiftune_models.validation.column_tests import GapProfile, ValueProfile
from shiftune_models.validation.profile import Profile, projected

PROFILE_VERSION = 2
INPUTS = "inputs"
_CHUNK = 128
_CONTENT = Indicator("what the samples show", is_ordered=False)

IndicatorSets = dict[str, Indicators]  # by what they are measured on


def profiled_rows(count: int) -> Array:
    """Return a random sample. A store's first rows would not be one, where rows repeat."""
    return np.sort(np.random.default_rng(0).permutation(count)[:PROFILED_ROWS])


def read_indicators(model: ModelConfig, samples: Array, features: Array | None) -> IndicatorSets:
    """Measure the samples themselves, and what each frozen backbone sees in them."""
    found = {INPUTS: kind_of(model).views.drift_indicators(model, samples)}
    if model.frozen and features is not None:
        for part in model.parts():
            found[f"features of {part.label}"] = {_CONTENT: projected(part.trained_part(features))}
    return found


def side_by_side(indicators: Indicators) -> Array:
    return np.hstack(list(indicators.values()))


def _in_chunks(rows: Array) -> list[Array]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def stored_indicators(model: ModelConfig, samples: Array, features: Array | None) -> Iterator[IndicatorSets]:
    """Measure a random sample of arrays that may be larger than memory."""
    for own in _in_chunks(profiled_rows(len(samples))):
        yield read_indicators(model, samples[own], None if features is None else features[own])


def stored_columns(
    model: ModelConfig, target: Samples, ids: Sequence[str], stored: Array
) -> ColumnProfile | None:
    """Profile a target's columns. The `ids` of its `stored` rows give their order, which no trial sees."""
    measure = kind_of(model).views.drift_indicators
    if not any(indicator.is_column for indicator in measure(model, stored[:1])):
        return None
    reader = ColumnReader(model)
    reader.add_page(target)
    rows = profiled_rows(len(stored))
    for own in _in_chunks(rows):
        reader.add(measure(model, stored[own]))
    positions = {name: position for position, name in enumerate(target.ids)}
    return reader.profile([positions[ids[row]] for row in rows])


@dataclass(frozen=True)
class Profiles:
    groups: Mapping[str, Profile]
    columns: ColumnProfile | None = None

    @classmethod
    def of(cls, chunks: Iterable[IndicatorSets], columns: ColumnProfile | None = None) -> Self | None:
        """Profile a random sample of the chunks, or return None if they hold too few samples."""
        kept = defaultdict[str, Reservoir](lambda: Reservoir(PROFILED_ROWS))
        for chunk in chunks:
            for name, indicators in chunk.items():
                kept[name].add(side_by_side(indicators))
        if kept[INPUTS].total < FEWEST_ROWS:
            return None
        return cls({name: Profile.of(own.rows()[1]) for name, own in kept.items()}, columns)

    def to_bytes(self) -> bytes:
        parts = {**self.groups, **(vars(self.columns) if self.columns else {})}
        arrays = {f"{name}/{key}": x for name, own in parts.items() if own for key, x in vars(own).items()}
        arrays = {key: np.ascontiguousarray(values) for key, values in arrays.items()}
        return safetensors.numpy.save(arrays | {"version": np.array([PROFILE_VERSION])})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        version = int(arrays.pop("version")[0])
        check_version(version, PROFILE_VERSION, "The model's profile")
        parts: dict[str, dict[str, Array]] = {}
        for key, array in arrays.items():
            name, _, field = key.rpartition("/")
            parts.setdefault(name, {})[field] = array
        parts = upgrade_profile(parts, version)
        values, gaps = parts.pop("values", None), parts.pop("gaps", None)
        columns = (
            ColumnProfile(ValueProfile(**values), GapProfile(**gaps) if gaps else None) if values else None
        )
        return cls({name: Profile(**own) for name, own in parts.items()}, columns)
