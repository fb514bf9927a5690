"""What the fixed part of a backbone makes of the samples. It is computed once, and kept in the store."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.nets.pretrained import ENCODER_ROWS, Encoder, JoinedBodies
from shiftune_models.training.preparation import PreparedData

FEATURES_VERSION = 1
SAMPLE_ROWS = 8 * ENCODER_ROWS  # in whole batches, so that they need not be encoded again

Encode = Callable[[ModelConfig, str, Array], Array]  # one backbone, the samples' digest, and rows of those


@dataclass(frozen=True)
class FeatureCache:
    """Features are named by the samples, weights and preprocessing that give them."""

    prepared: PreparedData
    store: ArrayStore
    encode: Encode  # runs only for what is not kept

    def features(self, model: ModelConfig, digest: str) -> str:
        """The digest of the features of the samples at `digest`."""
        if not self.store.path(key := self._key(model, digest)).exists():
            self.store.put(self._computed(model, digest), key)
        return key

    def sample(self, model: ModelConfig, digest: str) -> Array:
        """One backbone's features of the first rows, which are a random sample."""
        if self.store.path(whole := self._key(model, digest)).exists():
            return self.store.open(whole)[:SAMPLE_ROWS]
        if not self.store.path(key := self._key(model, digest, SAMPLE_ROWS)).exists():
            count = min(len(self.store.open(digest)), SAMPLE_ROWS)
            self.store.put(self.encode(model, digest, np.arange(count)), key)
        return self.store.open(key)

    def converted(self, model: ModelConfig) -> PreparedData:
        """With features in place of samples."""
        domains = self.prepared.domains.converted(lambda digest: self.features(model, digest))
        return replace(self.prepared, domains=domains)

    def _computed(self, model: ModelConfig, digest: str) -> Array:
        if model.joined:
            return np.hstack([self.store.open(self.features(part, digest)) for part in model.parts()])
        rows = np.arange(len(self.store.open(digest)))
        if not self.store.path(self._key(model, digest, SAMPLE_ROWS)).exists():
            return self.encode(model, digest, rows)
        first, rest = self.sample(model, digest), rows[SAMPLE_ROWS:]
        return np.concatenate([first, self.encode(model, digest, rest)]) if len(rest) else first

    def _key(self, model: ModelConfig, digest: str, *more: int) -> str:
        recipe = [FEATURES_VERSION, digest, self.prepared.weights_of(model), model.architecture, *more]
        recipe += ["one length"] * (model.offset is not None) + ["blocks"] * bool(model.last_blocks)
        return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()


def encode_here(prepared: PreparedData, encoder: Encoder, store: ArrayStore) -> PreparedData:
    """With an encoder's features in place of the samples, computed in this process."""
    parts = {x.model.label: x for x in (encoder.parts() if isinstance(encoder, JoinedBodies) else [encoder])}

    def encode(model: ModelConfig, digest: str, rows: Array) -> Array:
        return parts[model.label].encode(store.open(digest)[rows[0] : rows[-1] + 1])

    return FeatureCache(prepared, store, encode).converted(encoder.model)
