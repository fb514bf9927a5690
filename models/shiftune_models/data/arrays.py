"""Samples that are the rows of an array."""

import hashlib
from collections.abc import Iterator

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.io.array_files import ArrayFile

_CHUNK = 1024


class ArraySamples(Samples):
    def __init__(self, file: ArrayFile, x: Array) -> None:
        self.path, self._file, self._x = file.path, file, x
        self.ids = [str(row) for row in range(len(x))]

    def natural_shape(self) -> Shape:
        return self._x.shape[1:]

    def fingerprint(self, model: ModelConfig) -> str:
        digest = hashlib.sha256(f"{self._x.dtype}{self._x.shape}".encode())
        for chunk in ArraySamples.chunks(self, model):
            digest.update(chunk.tobytes())
        return digest.hexdigest()

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        return (self._x[start : start + _CHUNK] for start in range(0, len(self._x), _CHUNK))

    def labels(self) -> list[str]:
        return self._file.labels()
