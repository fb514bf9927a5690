"""Filling the cache of features in this process, before a benchmark's clock starts."""

import hashlib
from pathlib import Path

import numpy as np
from filelock import FileLock

from shiftune.engine.backbones import Option
from shiftune.engine.plan import Plan, chosen_plan, prepare_options
from shiftune.records import Earlier
from shiftune.specs.spec import Spec
from shiftune_models.configuration.config import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.training.features import FeatureCache
from shiftune_models.training.preparation import PreparedData


def by_sample(prepared: PreparedData, store: ArrayStore) -> FeatureCache:
    """It encodes each sample once, so that the subsets of a domain cost nothing."""

    def encoded(model: ModelConfig, samples: np.ndarray) -> np.ndarray:
        return build_encoder(model, store.open(prepared.weights_of(model)).tobytes()).encode(samples)

    def encode(model: ModelConfig, digest: str, rows: np.ndarray) -> np.ndarray:
        samples = store.open(digest)
        if model.last_blocks:
            return encoded(model, samples[rows])
        keys = [hashlib.sha256(samples[row].tobytes()).hexdigest() for row in rows]
        with FileLock(f"{(path := table_of(model, prepared, store))}.lock"):
            known = dict(zip(*np.load(path).values(), strict=True)) if path.exists() else {}
            if new := [n for n, key in enumerate(keys) if key not in known]:
                found = encoded(model, samples[rows[new]])
                known |= {keys[n]: each for n, each in zip(new, found, strict=True)}
                np.savez(path, list(known), np.stack(list(known.values())))
        return np.stack([known[key] for key in keys])

    return FeatureCache(prepared, store, encode)


def table_of(model: ModelConfig, prepared: PreparedData, store: ArrayStore) -> Path:
    return store.folder / f"samples.{prepared.weights_of(model)[:16]}.{model.offset is not None}.npz"


def planned(spec: Spec, store: ArrayStore) -> Plan:
    """As a search plans it, with its features in the store."""

    def sample(option: Option, digest: str) -> np.ndarray:
        return by_sample(option.prepared, store).sample(option.model.as_frozen(), digest)

    plan, _ = chosen_plan(spec, prepare_options(spec, store, Earlier()), store, Earlier(), sample)
    if plan.template.model.has_encoder:
        by_sample(plan.prepared, store).converted(plan.template.model)
    return plan
