"""Prepared data: decoded once, ordered by content, and kept as memory-mapped arrays named by their hash."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array, ragged
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.io.files import WORKING_FILE, staged

STORE_VERSION = 1
_OWN_FILE = r"[0-9a-f]{64}\.(npy|index\.npz|[0-9a-f]{16}\.rows)|" + WORKING_FILE
_PACKED = np.dtype([("ragged", np.uint8)])  # marks a file that holds the count, each row's end, and the rows


@dataclass(frozen=True)
class StoredSamples:
    digest: str  # of the array's content, whatever the files were called
    order: Array  # row i of the array is sample order[i] of the input
    groups: Array  # identical samples share a number


def digest_of(array: Array) -> str:
    content = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


def write_array(path: Path, array: Array) -> None:
    """Write an .npy. Given a real file, `numpy.save` loses its last bytes to a full disk without an error."""
    with staged(path) as scratch, scratch.open("wb") as stream:
        only_writes: Any = SimpleNamespace(write=stream.write)
        np.save(only_writes, array, allow_pickle=False)


def _ragged_index(sizes: Sequence[int]) -> bytes:
    return np.array([len(sizes), *np.cumsum(sizes)], np.int64).tobytes()


class ArrayStore:
    """A cache of arrays. Deleting its folder costs only the time to prepare again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[str] = set()  # the names of the files that it was asked for

    def file(self, name: str) -> Path:
        self.used.add(name)
        return self.folder / name

    def files(self) -> list[Path]:
        """Return its own files, whole or half written. The folder may hold others."""
        return [path for path in self.folder.glob("*") if re.fullmatch(_OWN_FILE, path.name)]

    def path(self, digest: str) -> Path:
        return self.file(f"{digest}.npy")

    def open(self, digest: str) -> Array:
        """Map an array without reading it: it may be larger than memory, and processes share its pages."""
        stored = np.asarray(np.load(self.path(digest), mmap_mode="r"))
        if stored.dtype != _PACKED:
            return stored
        content = stored.view(np.uint8)
        start = 8 * (1 + int(content[:8].view(np.int64)[0]))
        return ragged(np.split(content[start:], content[8:start].view(np.int64)[:-1]))

    def put(self, array: Array, digest: str | None = None) -> str:
        """Keep an array under `digest`, or else under the hash of its content."""
        if array.dtype == object:
            array = np.frombuffer(b"".join([_ragged_index([*map(len, array)]), *array]), _PACKED)
        digest = digest or digest_of(array)
        if not self.path(digest).exists():
            write_array(self.path(digest), array)
        return digest

    def prepare(self, samples: Samples, model: ModelConfig) -> StoredSamples:
        described = f"{STORE_VERSION}{model.input_shape}{samples.fingerprint(model)}{model.framing or ''}"
        key = hashlib.sha256(described.encode()).hexdigest()
        index = self.file(f"{key}.index.npz")
        if index.exists():
            with np.load(index) as known:
                stored = StoredSamples(str(known["digest"]), known["order"], known["groups"])
            if self.path(stored.digest).exists():
                return stored
        stored = self._decode(samples, model)
        with staged(index) as scratch:
            np.savez(scratch, digest=stored.digest, order=stored.order, groups=stored.groups)
        return stored

    def _decode(self, samples: Samples, model: ModelConfig) -> StoredSamples:
        shape = model.input_shape
        self.folder.mkdir(parents=True, exist_ok=True)
        hashes, sizes = list[bytes](), list[int]()
        with tempfile.TemporaryFile(dir=self.folder) as spool:
            for chunk in samples.chunks(model):
                rows = [row.tobytes() for row in chunk]
                hashes += [hashlib.sha256(row).digest() for row in rows]
                sizes += map(len, rows)
                spool.writelines(rows)
            # Input order can give labels away: class folders are read one after another.
            order = np.array(sorted(range(len(hashes)), key=hashes.__getitem__))
            hashes.sort()
            digest = hashlib.sha256(f"{chunk.dtype}{shape}".encode() + b"".join(hashes)).hexdigest()
            header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (len(order), *shape)}
            starts = np.cumsum([0, *sizes])
            index = b""
            if chunk.dtype == object:
                index = _ragged_index([sizes[row] for row in order])
                header |= {"descr": _PACKED.descr, "shape": (len(index) + sum(sizes),)}
            spool.flush()
            with staged(self.path(digest)) as scratch, scratch.open("wb") as stream:
                np.lib.format.write_array_header_1_0(stream, header)
                stream.write(index)
                for row in order.tolist():  # read, not mapped, so that memory stays flat
                    spool.raw.seek(starts[row])
                    stream.write(spool.raw.read(sizes[row]))
        return StoredSamples(digest, order, np.unique(np.array(hashes), return_inverse=True)[1])
