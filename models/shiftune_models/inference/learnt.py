"""Short hashes of the labelled samples that a model was trained on, by which it knows them in any form."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import safetensors.numpy

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Domains
from shiftune_models.io.documents import check_version

LEARNT_VERSION = 1
_LEVEL = 1e-4  # the chance that fresh samples are taken for learnt ones
_TARGET_ROWS, _MOST_CONCENTRATION = 1000, 3


@dataclass(frozen=True)
class Learnt:
    """It holds hashes of the samples that a model learnt from.

    `chance` is how often a new sample equals a learnt one, as the rows of a table of categories do.
    """

    keys: Array  # sorted, with repeats
    chance: float

    @classmethod
    def of(cls, config: Config, samples: Iterable[Array], target: Array | None = None) -> Self:
        """Take encoded samples, one at a time, and any encoded target."""
        ends = np.array([key for sample in samples for key in _keys(config, sample)], np.uint64)
        learnt = cls(np.sort(ends), 0)
        counts = np.unique(ends, return_counts=True)[1]
        chance = counts[counts > 1].sum() / max(len(ends), 1)  # by Good and Turing's estimate
        if chance and target is not None:
            # Repeats in the source may be mere copies, and the target may contain the source.
            rows = np.random.default_rng(0).permutation(len(target))[:_TARGET_ROWS]
            matches = learnt.matches(config, (target[row] for row in rows))
            chance = min(_MOST_CONCENTRATION * chance, (matches.sum() + 1) / (len(rows) + 1))
        return cls(learnt.keys, float(chance))

    @classmethod
    def of_domains(
        cls, config: Config, domains: Domains, open_array: OpenArray, labelled_rows: Iterable[int] = ()
    ) -> Self:
        """Take the domains before any encoder has read them, and before any label is guessed."""
        parts = filter(None, (domains.source, domains.target_train))
        samples = (sample for part in parts for sample in open_array(part.digest))
        if domains.target is None:
            return cls.of(config, samples)
        target = open_array(domains.target.digest)
        return cls.of(config, chain(samples, (target[row] for row in labelled_rows)), target)

    def matches(self, config: Config, samples: Iterable[Array]) -> Array:
        found = []
        for sample in samples:
            keys = np.array(_keys(config, sample, at_every_step=True), np.uint64)
            nearest = self.keys[np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)]
            found.append((nearest == keys).any())
        return np.array(found, bool)

    def recognises(self, config: Config, samples: Iterable[Array]) -> Array:
        """Return which samples it was trained on. That is none if no more match than would by chance."""
        from scipy.stats import binom  # slow to import

        keys: list[int] = []
        found = []
        for sample in samples:
            keys += _keys(config, sample)
            found.append(self.matches(config, [sample])[0])
        matches = np.array(found, bool)
        is_whole = np.array_equal(np.sort(np.array(keys, np.uint64)), self.keys)
        is_beyond_chance = binom.sf(matches.sum() - 1, len(matches), self.chance) < _LEVEL
        return matches & (is_whole or is_beyond_chance)

    def to_bytes(self) -> bytes:
        numbers = {"chance": np.array([self.chance]), "version": np.array([LEARNT_VERSION])}
        return safetensors.numpy.save({"keys": self.keys, **numbers})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        check_version(int(arrays["version"][0]), LEARNT_VERSION, "The model's record of its training samples")
        return cls(arrays["keys"], float(arrays["chance"][0]))


def _keys(config: Config, sample: Array, at_every_step: bool = False) -> list[int]:
    """Hash a sample, or else the first and last half of a window.

    A recording that is cut at other places gives other windows, but each contains one of those halves.
    """
    parts = [sample]
    if config.data.window:
        length = sample.shape[-1]
        half = max(length // 2, 1)
        starts = range(length - half + 1) if at_every_step else (0, length - half)
        parts = [sample[..., start : start + half] for start in starts]
    return [int.from_bytes(hashlib.sha256(part.tobytes()).digest()[:8]) for part in parts]
