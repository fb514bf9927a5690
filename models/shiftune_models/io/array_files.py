"""NumPy arrays: `x`, and `y` where there are labels."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, first_words

MAX_ARCHIVED_BYTES = 16 * 10**9


def open_arrays(path: Path) -> "ArrayFile":
    """An .npz, a lone .npy of samples, or a folder with x.npy and y.npy."""
    if path.is_dir():
        return ArrayFile(path, {file.stem: file for file in path.glob("[xy].npy")})
    return ArrayFile(path, {"x": path} if path.suffix.lower() == ".npy" else None)


class ArrayFile:
    def __init__(self, path: Path, held: Mapping[str, Array | Path] | None) -> None:
        """Without `held`, `path` is an archive."""
        self.path, self._held = path, held
        self.x = x = self._load("x", "the samples")
        if x.dtype.kind not in "buif" or x.ndim < 2 or x.size == 0:
            raise InputError(
                f"`x` in {path} has shape {x.shape} and type {x.dtype}. It must hold numbers, with a row a "
                "sample, such as N x features."
            )

    def labels(self) -> tuple[list[str], str]:
        """And their form."""
        y = self._load("y", "the labels")
        count = len(self.x)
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
            is_whole = (y == y.round())[np.isfinite(y)].all()
            texts = ["" if not math.isfinite(x) else str(int(x) if is_whole else x) for x in y.tolist()]
            return texts, "integers" if is_whole else "floats"
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in y.tolist()]
        return texts, "integers" if y.dtype.kind in "iu" else "names"

    def _load(self, key: str, meaning: str) -> Array:
        try:
            if self._held is None:
                return self._unpack(key, meaning)
            if isinstance(found := self._held.get(key), Path):
                return np.asarray(np.lib.format.open_memmap(found, mode="r"))
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"Cannot read `{key}` in {self.path}: {first_words(error)}. Save plain arrays of numbers or "
                "text with numpy.savez(path, x=..., y=...). Every sample, or window, needs the same length."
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

    def floats(self, x: Array) -> Array:
        values = x.astype(np.float32, copy=False)
        finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if not finite.all():
            row = np.flatnonzero(~finite)[0]
            raise InputError(
                f"`x` in {self.path} has a gap (NaN) or infinity in row {row}. Fill in or remove it."
            )
        return values
