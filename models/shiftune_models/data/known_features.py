"""A backbone's features by the content of each sample, so that no photo or text is encoded twice."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from shiftune_models.arrays import Array, ragged
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.io.files import write_bytes

FEATURES_VERSION = 2
_BYTES_A_FILE = 20_000_000
_MOST_KEPT_BYTES = 1_000_000_000


def features_name(model: ModelConfig, weights: str, samples: str, *more: int) -> str:
    """Name features by the samples, weights and preprocessing that give them."""
    recipe = [FEATURES_VERSION, samples, weights, model.architecture, *more]
    recipe += ["one length"] * (model.offset is not None) + ["blocks"] * bool(model.last_blocks)
    recipe += ["sparse"] * bool(model.network.tokenizes)
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()


def _hashes(samples: Array) -> list[bytes]:
    return [hashlib.sha256(row.tobytes()).digest() for row in samples]


def stacked(rows: Sequence[Array]) -> Array:
    """Join rows of features. Rows of bytes are ragged, even if these happen to have one length."""
    return ragged(rows) if rows[0].dtype == np.uint8 else np.stack(rows)


class KnownFeatures:
    """Caches one backbone's features. Beside each array of them, a file lists the hashes of its samples."""

    def __init__(self, store: ArrayStore, model: ModelConfig, weights: str) -> None:
        self._store = store
        self._name = features_name(model, weights, str(model.input_shape))[:16]
        self._new: dict[bytes, Array] = {}
        self._bytes = 0  # of all the features that it has kept
        self._flushed_bytes = 0

    @cached_property
    def _rows(self) -> dict[bytes, tuple[Array, int]]:
        found: dict[bytes, tuple[Array, int]] = {}
        others = ArrayStore(self._store.folder)  # looking at an array is no use of it
        for file in sorted(self._store.folder.glob(f"*.{self._name}.rows")):
            with suppress(FileNotFoundError):  # a cache may lose any file
                features = others.open(file.name.partition(".")[0])
                hashes = file.read_bytes()
                found |= {hashes[32 * n : 32 * n + 32]: (features, n) for n in range(len(features))}
        return found

    def find(self, samples: Array, encode: Callable[[Array], Iterable[Array]], keeps: bool = False) -> Array:
        """Return the samples' features. `encode` gives those of the unknown rows, which `keeps` stores."""
        keeps = keeps and self._flushed_bytes < _MOST_KEPT_BYTES
        found = stacked([*self.stream(samples, encode, keeps)])
        if self._bytes - self._flushed_bytes >= _BYTES_A_FILE:
            self.flush()
        return found

    def stream(
        self, samples: Array, encode: Callable[[Array], Iterable[Array]], keeps: bool = False
    ) -> Iterator[Array]:
        """Yield the same features, a row at a time."""
        hashes = _hashes(samples)
        lacking = np.flatnonzero([own not in self._rows for own in hashes])
        fresh = iter(encode(lacking) if len(lacking) else ())
        for own in hashes:
            at = self._rows.get(own)
            row = at[0][at[1]] if at else next(fresh)
            if keeps and not at:
                self._new[own] = row
                self._bytes += row.nbytes
            yield row

    def note(self, samples: Array, digest: str) -> None:
        """Record that the store has the features of these samples at `digest`."""
        if not self._store.file(f"{digest}.{self._name}.rows").exists():
            self._write(_hashes(samples), digest)

    def flush(self) -> None:
        if self._new:
            features = stacked(list(self._new.values()))
            digest = hashlib.sha256(self._name.encode() + b"".join(self._new)).hexdigest()
            with suppress(OSError):  # a home that is full or read-only costs only time
                self._write(list(self._new), self._store.put(features, digest))
        self._new = {}
        self._flushed_bytes = self._bytes

    def _write(self, hashes: list[bytes], digest: str) -> None:
        write_bytes(self._store.file(f"{digest}.{self._name}.rows"), b"".join(hashes))
