"""What the fixed part of a backbone makes of the samples. It is computed once, and kept in the store."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.known_features import KnownFeatures, features_name
from shiftune_models.data.store import ArrayStore
from shiftune_models.nets.pretrained import ENCODER_ROWS, Encoder
from shiftune_models.training.preparation import PreparedData

_ROWS_AT_ONCE = 256 * ENCODER_ROWS
SAMPLE_ROWS = 8 * ENCODER_ROWS  # These are whole batches, so that they need not be encoded again.

Encode = Callable[[ModelConfig, str, Array], Array]  # one backbone, the samples' digest, and rows of those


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
        return replace(self.prepared, domains=domains)

    def _kept(self, model: ModelConfig, digest: str, name: str, count: int | None) -> str:
        known = KnownFeatures(self.store, model, self.prepared.weights_of(model))
        samples = self.store.open(digest)[:count]
        if not self.store.path(name).exists():
            self.store.put(known.find(samples, lambda rows: self.encode(model, digest, rows)), name)
        known.note(samples, name)
        return name


def encode_here(prepared: PreparedData, encoder: Encoder, store: ArrayStore) -> PreparedData:
    """Return the data with an encoder's features in place of the samples, computed in this process."""
    parts = {part.model.label: part for part in encoder.parts()}

    def encode(model: ModelConfig, digest: str, rows: Array) -> Array:
        return encode_rows(parts[model.label], store.open(digest), rows)

    return FeatureCache(prepared, store, encode).converted(encoder.model)


def encode_rows(encoder: Encoder, samples: Array, rows: Array) -> Array:
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    return np.concatenate([encoder.encode(samples[rows[n : n + _ROWS_AT_ONCE]]) for n in starts])
