"""What the fixed part of a backbone makes of the samples. It is computed once, and kept in the store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.known_features import KnownFeatures, features_name, stacked
from shiftune_models.data.store import ArrayStore
from shiftune_models.nets.pretrained import ENCODER_ROWS, Encoder
from shiftune_models.training.preparation import PreparedData

_ROWS_AT_ONCE = 256 * ENCODER_ROWS
SAMPLE_ROWS = 8 * ENCODER_ROWS  # These are whole batches, so that they need not be encoded again.
_SCENE_BYTES_AT_ONCE = 4_000_000  # Their maps take about seven times as many.

# Given one backbone, the samples' digest and rows of those, it gives the features of one row after another.
Encode = Callable[[ModelConfig, str, Array], Iterable[Array]]


@dataclass(frozen=True)
class FeatureCache:
    prepared: PreparedData
    store: ArrayStore
    encode: Encode  # It runs only for what is not kept.

    def features(self, model: ModelConfig, digest: str) -> str:
        """Return the digest of the features of the samples at `digest`."""
        name = features_name(model, self.prepared.weights_of(model), digest)
        if not model.joined:
            return self._kept(model, digest, name, None)
        parts = [self.features(part, digest) for part in model.parts()]
        if not self.store.path(name).exists():
            self.store.put(np.hstack([*map(self.store.open, parts)]), name)
        return name

    def sample(self, model: ModelConfig, digest: str) -> Array:
        """Return one backbone's features of the first rows, which are a random sample."""
        name = features_name(model, self.prepared.weights_of(model), digest, SAMPLE_ROWS)
        return self.store.open(self._kept(model, digest, name, SAMPLE_ROWS))

    def converted(self, model: ModelConfig) -> PreparedData:
        """Return the prepared data with features in place of samples."""
        domains = self.prepared.domains.converted(lambda digest: self.features(model, digest))
        styled = {name: self.features(model, digest) for name, digest in self.prepared.styled.items()}
        return replace(self.prepared, domains=domains, styled=styled)

    def _kept(self, model: ModelConfig, digest: str, name: str, count: int | None) -> str:
        known = KnownFeatures(self.store, model, self.prepared.weights_of(model))
        samples = self.store.open(digest)[:count]
        if not self.store.path(name).exists():
            found = known.stream(samples, lambda rows: self.encode(model, digest, rows))
            first = next(found)
            self.store.put_rows(chain([first], found), len(samples), name, first.dtype == np.uint8)
        known.note(samples, name)
        return name


def encode_here(prepared: PreparedData, encoder: Encoder, store: ArrayStore) -> PreparedData:
    """Return the data with an encoder's features in place of the samples, computed in this process."""
    parts = {part.model.label: part for part in encoder.parts()}

    def encode(model: ModelConfig, digest: str, rows: Array) -> Iterator[Array]:
        return encode_rows(parts[model.label], store.open(digest), rows)

    return FeatureCache(prepared, store, encode).converted(encoder.model)


def portions(model: ModelConfig, samples: Array, rows: Array, most: int = _ROWS_AT_ONCE) -> list[Array]:
    """Split the rows into those that are encoded in one call. Scenes differ in size, so they go by bytes."""
    if not model.network.levels:
        return np.split(rows, range(most, len(rows), most))
    numbers = np.cumsum([len(row) for row in samples[rows]]) // _SCENE_BYTES_AT_ONCE
    return np.split(rows, np.flatnonzero(np.diff(numbers)) + 1)


def encode_rows(encoder: Encoder, samples: Array, rows: Array) -> Iterator[Array]:
    for portion in portions(encoder.model, samples, rows):
        yield from encoder.encode(samples[portion])


def vectors_of(model: ModelConfig, features: Iterable[Array]) -> Array:
    """Return the `trained_part` of a frozen model's features, without holding all of them."""
    return np.concatenate([model.trained_part(stacked([row])) for row in features])
