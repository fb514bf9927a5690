"""Folders of images."""

import hashlib
import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shiftune_models.data.pixels import Array, Shape, decode, fit, image_shape
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_CHUNK = 64


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _find_images(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        # A link back up the tree would be walked for ever.
        subfolders[:] = [
            name
            for name in subfolders
            if not _is_clutter(name) and not here.resolve().is_relative_to((here / name).resolve())
        ]
        yield from (
            here / name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and not _is_clutter(name)
        )


class ImageFolder(Samples):
    """Every image under a folder, sorted by path. As labelled data, each top-level folder is a class."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ids = sorted(file.relative_to(path).as_posix() for file in _find_images(path))
        if not self.ids:
            raise InputError(f"There are no images in {path}. Looked for {', '.join(IMAGE_SUFFIXES)} files.")

    def natural_shape(self) -> Shape:
        shapes = np.array([image_shape(self.path / name) for name in self.ids])
        return (int(shapes[:, 0].max()), int(np.median(shapes[:, 1])), int(np.median(shapes[:, 2])))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in self.ids:
            try:
                digest.update(hashlib.sha256((self.path / name).read_bytes()).digest())
            except OSError as error:
                raise InputError(
                    f"Cannot read {self.path / name}: {error.strerror}. Replace or remove it."
                ) from None
        return digest.hexdigest()

    def chunks(self, shape: Shape) -> Iterator[Array]:
        for start in range(0, len(self.ids), _CHUNK):
            names = self.ids[start : start + _CHUNK]
            yield np.concatenate([fit(decode(self.path / name)[None], shape) for name in names])

    def labels(self) -> list[str]:
        loose = [name for name in self.ids if "/" not in name]
        if loose:
            raise InputError(
                f"{self.path} must be labelled, but {len(loose)} of its images, such as {loose[0]}, are in "
                "no class folder. Put each image in a folder named after its class."
            )
        folders = [name.split("/")[0] for name in self.ids]
        everything = {
            entry.name for entry in self.path.iterdir() if entry.is_dir() and not _is_clutter(entry.name)
        }
        if empty := sorted(everything - set(folders)):
            logger.warning(
                "%s has class folders without images, which are left out: %s.", self.path, ", ".join(empty)
            )
        # macOS stores accents as separate characters.
        return [unicodedata.normalize("NFC", folder) for folder in folders]
