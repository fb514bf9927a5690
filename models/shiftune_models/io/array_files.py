"""NumPy arrays: `x`, and `y` where there are labels."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, first_words
from shiftune_models.io.label_sets import as_flags, from_flags, holds_sets, spelt_out
from shiftune_models.io.other_labels import refuse_other_labels

MAX_ARCHIVED_BYTES = 16 * 10**9
WEIGHTS = "sample_weight"


def open_arrays(path: Path) -> "ArrayFile":
    """Open an .npz, a lone .npy of samples, or a folder with x.npy and y.npy."""
    if path.is_dir():
        return ArrayFile(path, {x.stem: x for x in path.glob("*.npy") if x.stem in ("x", "y", WEIGHTS)})
    return ArrayFile(path, {"x": path} if path.suffix.lower() == ".npy" else None)


def _check_header(stream: IO[bytes], size: int, where: str) -> None:
    """Refuse an array that is larger than the `size` bytes that store it, before memory is set aside."""
    form = np.lib.format
    read = form.read_array_header_1_0 if form.read_magic(stream) == (1, 0) else form.read_array_header_2_0
    shape, _, dtype = read(stream)
    claimed = math.prod(shape) * dtype.itemsize
    held = size - stream.tell()
    if claimed > held and not dtype.hasobject:
        raise InputError(
            f"The header of {where} claims the shape {shape} of {dtype}, which is {claimed:,} bytes "
            f"({claimed / 2**30:,.1f} GiB), but it holds only {held:,} bytes. The file is cut short or "
            f"damaged: save or copy it again. The limit for an .npz is {MAX_ARCHIVED_BYTES // 10**9} GB."
        )


class ArrayFile:
    def __init__(self, path: Path, held: Mapping[str, Array | Path] | None) -> None:
        """Without `held`, `path` is an archive."""
        self.path = path
        self._held = held
        self.x = x = self._load("x", "the samples")
        if x.dtype.kind not in "buif" or x.ndim < 2 or x.size == 0:
            raise InputError(
                f"`x` in {path} has shape {x.shape} and type {x.dtype}. It must hold numbers, with a row a "
                "sample, such as N x features."
            )

    def y(self) -> Array:
        return self._load("y", "the labels")

    def labels(self) -> tuple[list[str], str]:
        """Return the labels as text, and the form in which they were stored."""
        y = self.y()
        count = len(self.x)
        flags = as_flags(y) if y.shape[:1] == (count,) else None
        if flags is not None:
            return from_flags(flags), "integers"
        if y.ndim > 1 and len(y) == count:
            refuse_other_labels(y[:1], f"`y` in {self.path}, of shape {y.shape},")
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
        if y.dtype.kind in "iu":
            return texts, "integers"
        return spelt_out(texts) if holds_sets(set(texts)) else texts, "names"

    def weights(self) -> Array | None:
        """Return how much each labelled sample counts, if the file has an array for that."""
        if self._held is None:
            with zipfile.ZipFile(self.path) as archive:
                is_given = f"{WEIGHTS}.npy" in archive.namelist()
        else:
            is_given = WEIGHTS in self._held
        if not is_given:
            return None
        weights = self._load(WEIGHTS, "the weights")
        is_usable = weights.shape == (len(self.x),) and weights.dtype.kind in "buif"
        if not is_usable or not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(f"`{WEIGHTS}` in {self.path} must hold a number of 0 or more for each sample.")
        return weights.astype(np.float64)

    def _load(self, key: str, meaning: str) -> Array:
        try:
            if self._held is None:
                return self._unpack(key, meaning)
            found = self._held.get(key)
            if isinstance(found, Path):
                with found.open("rb") as stream:
                    _check_header(stream, found.stat().st_size, f"{found}")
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
        with zipfile.ZipFile(self.path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if any(member.file_size > MAX_ARCHIVED_BYTES for member in members.values()):
                raise InputError(
                    f"{self.path} unpacks to over {MAX_ARCHIVED_BYTES // 10**9} GB, the limit for an .npz. "
                    "Give a folder with x.npy and y.npy, or a list of smaller files."
                )
            member = members.get(key) or members.get(key.upper())
            if member:
                with archive.open(member) as stream:
                    _check_header(stream, member.file_size, f"`{key}` in {self.path}")
                    stream.seek(0)
                    return np.lib.format.read_array(stream, allow_pickle=False)
        held = ", ".join(members) or "nothing"
        raise InputError(f"{self.path} has no array `{key}` (it holds: {held}). Save {meaning} as `{key}`.")
