"""NumPy arrays: `x`, and `y` where there are labels."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from shiftune_models.data.pixels import Array, Shape, fit
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, first_words

MAX_ARCHIVED_BYTES = 16 * 10**9
_CHUNK = 1024
_EIGHT_BIT_PEAK = (64, 320)  # resizing overshoots 255


def open_arrays(path: Path) -> "Arrays":
    """An .npz, a lone .npy of samples, or a folder with x.npy and y.npy."""
    if path.is_dir():
        return Arrays(path, {file.stem: file for file in path.glob("[xy].npy")})
    return Arrays(path, {"x": path} if path.suffix.lower() == ".npy" else None)


class Arrays(Samples):
    def __init__(self, path: Path, held: Mapping[str, Array | Path] | None) -> None:
        """Without `held`, `path` is an archive."""
        self.path, self._held = path, held
        stored = self._load("x", "the samples")
        if stored.dtype.kind not in "buif" or stored.ndim not in (2, 3, 4) or stored.size == 0:
            raise InputError(
                f"`x` in {path} has shape {stored.shape} and type {stored.dtype}. It must hold numbers, "
                "as N x features, N x height x width, or N x height x width x channels."
            )
        self._x = self._values(stored) if stored.ndim == 2 else self._pixels(self._channels_first(stored))
        self.ids = [str(row) for row in range(len(self._x))]

    def natural_shape(self) -> Shape:
        return self._x.shape[1:]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self._x.dtype}{self._x.shape}".encode())
        for start in range(0, len(self._x), _CHUNK):
            digest.update(self._x[start : start + _CHUNK].tobytes())
        return digest.hexdigest()

    def chunks(self, shape: Shape) -> Iterator[Array]:
        for start in range(0, len(self._x), _CHUNK):
            chunk = self._x[start : start + _CHUNK]
            yield chunk if len(shape) == 1 else fit(chunk, shape)

    def labels(self) -> list[str]:
        y = self._load("y", "the labels")
        count = len(self._x)
        if y.ndim == 2 and y.shape[1] > 1:
            raise InputError(
                f"`y` in {self.path} has multiple labels a sample (shape {y.shape}), and shiftune takes one. "
                "If they are one-hot, save y.argmax(1)."
            )
        if y.shape not in ((count,), (count, 1)):
            raise InputError(
                f"{self.path} has {count} samples, but `y` has shape {y.shape}. Give one label each."
            )
        y = y.reshape(-1)
        if y.dtype.kind == "f":
            if not np.isfinite(y).all():
                row = np.flatnonzero(~np.isfinite(y))[0]
                raise InputError(
                    f"`y` in {self.path} has no label in row {row}. Label or remove that sample."
                )
            if (y != y.round()).any():
                raise InputError(
                    f"`y` in {self.path} holds continuous labels. shiftune classifies: bin them."
                )
            y = y.astype(np.int64)
        return [
            label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in y.tolist()
        ]

    def _load(self, key: str, meaning: str) -> Array:
        try:
            if self._held is None:
                return self._unpack(key, meaning)
            if isinstance(found := self._held.get(key), Path):
                return np.asarray(np.lib.format.open_memmap(found, mode="r"))
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"Cannot read `{key}` in {self.path}: {first_words(error)}. Save plain arrays of numbers or "
                "text with numpy.savez(path, x=..., y=...)."
            ) from None
        if found is None:
            raise InputError(
                f"{self.path} has no labels. Give a folder with x.npy and y.npy, an .npz with `x` and `y`, "
                "or in Python a pair (x, y)."
            )
        return found

    def _unpack(self, key: str, meaning: str) -> Array:
        with self.path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            if any(member.file_size > MAX_ARCHIVED_BYTES for member in archive.zip.infolist()):  # type: ignore[union-attr]
                raise InputError(
                    f"{self.path} unpacks to over {MAX_ARCHIVED_BYTES // 10**9} GB, the limit for an .npz. "
                    "Give a folder with x.npy and y.npy, or a list of smaller files."
                )
            for name in (key, key.upper()):
                if name in archive:
                    return np.asarray(archive[name])
            held = ", ".join(archive.files) or "nothing"
        raise InputError(f"{self.path} has no array `{key}` (it holds: {held}). Save {meaning} as `{key}`.")

    def _channels_first(self, x: Array) -> Array:
        if x.ndim == 3 and x.shape[2] <= 4 < x.shape[1]:
            raise InputError(
                f"`x` in {self.path} has shape {x.shape}, like one image. Give a batch: x[None]."
            )
        if x.ndim == 3:
            return x[:, None]
        if x.shape[3] in (1, 3):
            return x.transpose(0, 3, 1, 2)
        if x.shape[1] in (1, 3):
            return x
        raise InputError(f"`x` in {self.path} has shape {x.shape}. Give images 1 or 3 channels.")

    def _pixels(self, x: Array) -> Array:
        """uint8 for 8-bit pixels; otherwise float32, on the scale where white is 1."""
        if x.dtype == np.uint8:
            return x
        values = self._values(x)
        if x.dtype == np.uint16:
            return values / np.float32(65535)
        low, high = values.min(), values.max()
        if low >= 0 and 1 < high <= 255 and (values == values.round()).all():
            return values.astype(np.uint8)
        return values / np.float32(255) if _EIGHT_BIT_PEAK[0] < high < _EIGHT_BIT_PEAK[1] else values

    def _values(self, x: Array) -> Array:
        values = x.astype(np.float32, copy=False)
        finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if not finite.all():
            raise InputError(
                f"`x` in {self.path} has NaN or infinity in row {np.flatnonzero(~finite)[0]}. "
                "Fill in or remove such values."
            )
        return values
