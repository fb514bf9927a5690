"""Image files, and folders of them."""

import hashlib
import logging
import os
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.images.pixels import CorruptImage, decode, image_shape, resized

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)
_OTHER_IMAGE_SUFFIXES = (".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".heic", ".heif", ".nef")
_SPLITS = {"train", "val", "valid", "validation", "test"}
_CHUNK = 64


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Make it readable, or move it out.")


def _find_files(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root, onerror=_refuse, followlinks=True):
        here = Path(folder)
        # A link back up the tree would be walked for ever.
        above = {here.resolve(), *here.resolve().parents}
        subfolders[:] = [x for x in subfolders if not _is_clutter(x) and (here / x).resolve() not in above]
        yield from (here / name for name in names if not _is_clutter(name))


def _is_whole(file: Path) -> bool:
    try:
        decode(file)
    except CorruptImage as error:
        logger.warning("Skipped %s: %s.", file, error.cause)
        return False
    return True


class ImageFiles(Samples):
    kind = "images"

    def _keep(self, path: Path, files: list[Path], skip_corrupt: bool) -> list[int]:
        """Returns the numbers of the files that are kept."""
        kept = [number for number, file in enumerate(files) if not skip_corrupt or _is_whole(file)]
        if not kept:
            raise InputError(f"There are no images in {path}. Looked for {', '.join(IMAGE_SUFFIXES)} files.")
        self.path, self._files = path, [files[number] for number in kept]
        return kept

    @cached_property
    def _typical_shape(self) -> Shape:
        shapes = np.array([image_shape(file) for file in self._files])
        return (int(shapes[:, 0].max()), int(np.median(shapes[:, 1])), int(np.median(shapes[:, 2])))

    def natural_shape(self) -> Shape:
        return self._typical_shape

    def fingerprint(self, model: ModelConfig) -> str:
        digest = hashlib.sha256()
        for file in self._files:
            try:
                with file.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
            except OSError as error:
                raise CorruptImage(file, error) from None
        return digest.hexdigest()

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        for start in range(0, len(self._files), _CHUNK):
            files = self._files[start : start + _CHUNK]
            yield np.concatenate([resized(decode(file)[None], model.input_shape) for file in files])


class ImageFolder(ImageFiles):
    """Every image under a folder, sorted by path, or just one image. Each top-level folder is a class."""

    def __init__(self, path: Path, skip_corrupt: bool = False) -> None:
        root, files = (path, _find_files(path)) if path.is_dir() else (path.parent, [path])
        everything = sorted(file.relative_to(root).as_posix() for file in files)
        if others := [name for name in everything if name.lower().endswith(_OTHER_IMAGE_SUFFIXES)]:
            logger.warning(
                "%d images in %s, such as %s, are left out. Convert them to JPEG or PNG.",
                *(len(others), path, others[0]),
            )
        names = [name for name in everything if name.lower().endswith(IMAGE_SUFFIXES)]
        self.ids = [names[n] for n in self._keep(path, [root / name for name in names], skip_corrupt)]

    def labels(self) -> list[str]:
        loose = [name for name in self.ids if "/" not in name]
        if loose:
            raise InputError(
                f"{self.path} must be labelled, but {len(loose)} of its images, such as {loose[0]}, are in "
                "no class folder. Put each image in a folder named after its class."
            )
        folders = [name.split("/")[0] for name in self.ids]
        if {"train"} <= set(map(str.lower, folders)) <= _SPLITS:
            raise InputError(
                f"{self.path} holds the parts of a data set ({', '.join(sorted(set(folders)))}), not "
                "classes. Give the folder within it that holds the class folders."
            )
        everything = {x.name for x in self.path.iterdir() if x.is_dir() and not _is_clutter(x.name)}
        if empty := sorted(everything - set(folders)):
            logger.warning(
                "%s has class folders without images, which are left out: %s.", self.path, listed(empty)
            )
        # macOS stores accents as separate characters.
        return [unicodedata.normalize("NFC", folder) for folder in folders]
