"""Prepared data: decoded once, ordered by content, and kept as memory-mapped arrays named by their hash."""

import hashlib
import io
import mmap
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array, Shape, ragged
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.io.files import WORKING_FILE, staged

STORE_VERSION = 1
_OWN_FILE = r"[0-9a-f]{64}\.(npy|index\.npz|[0-9a-f]{16}\.rows)|" + WORKING_FILE
_PACKED = np.dtype([("ragged", np.uint8)])  # marks a file that holds the count, each row's end, and the rows
_MOST_RESIDENT_BYTES = 64_000_000  # of one file of ragged rows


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


def _header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    header = io.BytesIO()
    described = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, described)
    return header.getvalue()


class _Pages:
    """Pages that were read count as the process's memory until it gives them back to the system's cache."""

    def __init__(self, mapped: mmap.mmap) -> None:
        self._mapped = mapped
        self._bytes = 0

    def count(self, row: Array) -> None:
        self._bytes += row.nbytes
        if self._bytes > _MOST_RESIDENT_BYTES:
            self._mapped.madvise(mmap.MADV_DONTNEED)
            self._bytes = row.nbytes


class _MappedRows(np.ndarray[Any, Any]):
    """These are the ragged rows of a large file. Only those that were taken last stay in memory."""

    pages: _Pages | None = None

    def __array_finalize__(self, whole: Any) -> None:
        self.pages = getattr(whole, "pages", None)

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        if self.pages and isinstance(found, np.ndarray) and found.dtype != object:
            self.pages.count(found)
        return found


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
        mapped = np.load(self.path(digest), mmap_mode="r")
        stored = np.asarray(mapped)
        if stored.dtype != _PACKED:
            return stored
        content = stored.view(np.uint8)
        start = 8 * (1 + int(content[:8].view(np.int64)[0]))
        rows = ragged(np.split(content[start:], content[8:start].view(np.int64)[:-1]))
        if len(content) <= _MOST_RESIDENT_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
            return rows
        released = rows.view(_MappedRows)
        released.pages = _Pages(mapped.base)
        return released

    def put(self, array: Array, digest: str | None = None) -> str:
        """Keep an array under `digest`, or else under the hash of its content."""
        if array.dtype == object:
            array = np.frombuffer(b"".join([_ragged_index([*map(len, array)]), *array]), _PACKED)
        digest = digest or digest_of(array)
        if not self.path(digest).exists():
            write_array(self.path(digest), array)
        return digest

    def put_rows(self, rows: Iterable[Array], count: int, digest: str, is_ragged: bool) -> None:
        """Keep `count` rows under `digest`, holding only one of them at a time."""
        sizes: list[int] = []
        with staged(self.path(digest)) as scratch, scratch.open("wb") as stream:
            for row in rows:
                if not sizes:
                    start = _header(_PACKED, (0,)) + _ragged_index([0] * count)
                    stream.write(start if is_ragged else _header(row.dtype, (count, *row.shape)))
                sizes.append(stream.write(np.ascontiguousarray(row).data))
            if is_ragged:  # NumPy leaves room in a header for its length to grow.
                index = _ragged_index(sizes)
                stream.seek(0)
                stream.write(_header(_PACKED, (len(index) + sum(sizes),)) + index)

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
            starts = np.cumsum([0, *sizes])
            spool.flush()

            def read(row: int) -> Array:  # It is read and not mapped, so that memory stays flat.
                spool.raw.seek(starts[row])
                content = np.frombuffer(spool.raw.read(sizes[row]), np.uint8)
                return content if is_ragged else content.view(chunk.dtype).reshape(shape)

            is_ragged = chunk.dtype == object
            self.put_rows(map(read, order.tolist()), len(order), digest, is_ragged)
        return StoredSamples(digest, order, np.unique(np.array(hashes), return_inverse=True)[1])
