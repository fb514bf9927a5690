"""Image files, and folders of them."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples, Subset
from shiftune_models.errors import InputError, warn_once
from shiftune_models.inputs.class_folders import find_files, folder_labels
from shiftune_models.inputs.images.annotations import refuse_annotation_files, refuse_masks
from shiftune_models.inputs.images.decoding import CorruptImage, Header, decode, read_header
from shiftune_models.inputs.images.pixels import as_floats, resized
from shiftune_models.inputs.images.ranges import ImageSamples, scaled
from shiftune_models.io.image_lists import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

_CHUNK, _TWELVE_BITS = 64, 4096


def _is_whole(file: Path) -> bool:
    try:
        decode(file)
    except CorruptImage as error:
        logger.warning("Skipped %s: %s.", file, error.cause)
        return False
    return True


def read_pixels(file: Path, model: ModelConfig) -> Array:
    """Return the image at its own size: bytes, or floats on the scale where white is 1."""
    image = decode(file)
    values = image.values
    if not model.pixel_ranges and values.dtype.kind != "f" and values.dtype != np.uint8:
        if not _TWELVE_BITS <= values.max() <= 65535 and values.any():
            warn_once(
                f"The model knows no range for the deep images in {file.parent}, and reads them as 16-bit. "
                "Train it again with some of them as the target."
            )
        values = (values.astype(np.int64).clip(0, 65535) >> 8).astype(np.uint8)
    values = scaled(values, model)
    if image.opacity is not None:
        values = as_floats(values) * image.opacity + (1 - image.opacity)
    return values


def files_hash(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        try:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        except OSError as error:
            raise CorruptImage(file, error) from None
    return digest.hexdigest()


class ImageFiles(ImageSamples):
    def _keep(self, path: Path, files: list[Path], skip_corrupt: bool) -> list[int]:
        """Return the numbers of the files that are kept."""
        kept = [number for number, file in enumerate(files) if not skip_corrupt or _is_whole(file)]
        if not kept:
            raise InputError(f"There are no images in {path}. Looked for {', '.join(IMAGE_SUFFIXES)} files.")
        self.path = path
        self.files = [files[number] for number in kept]
        return kept

    @cached_property
    def _headers(self) -> list[Header]:
        return [read_header(file) for file in self.files]

    @cached_property
    def _deep_files(self) -> list[Path]:
        return [file for file, header in zip(self.files, self._headers, strict=True) if header.is_deep]

    def natural_shape(self) -> Shape:
        shapes = np.array([header.shape for header in self._headers])
        return (int(shapes[:, 0].max()), int(np.median(shapes[:, 1])), int(np.median(shapes[:, 2])))

    def deep_images(self) -> Iterator[Array]:
        return (decode(file).values for file in self._deep_files)

    def fingerprint(self, model: ModelConfig) -> str:
        return files_hash(self.files) + (str(model.pixel_ranges) if self._deep_files else "")

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        return self.decoded(self.files, model)

    def only(self, kept: Array) -> Samples:
        return _SomeFiles(self, kept)

    def decoded(self, files: list[Path], model: ModelConfig) -> Iterator[Array]:
        for start in range(0, len(files), _CHUNK):
            whole = (read_pixels(file, model) for file in files[start : start + _CHUNK])
            images = [resized(image[None], model.input_shape, model.framing) for image in whole]
            yield np.concatenate([as_floats(image) for image in images] if self._deep_files else images)


class _SomeFiles(Subset):
    """The files that are left out are never decoded."""

    _whole: ImageFiles

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        return self._whole.decoded(list(compress(self._whole.files, self._kept)), model)


class ImageFolder(ImageFiles):
    """Every image under a folder, sorted by path, or just one image."""

    def __init__(self, path: Path, skip_corrupt: bool = False) -> None:
        root, files = (path, find_files(path)) if path.is_dir() else (path.parent, [path])
        everything = sorted(file.relative_to(root).as_posix() for file in files)
        names = [name for name in everything if name.lower().endswith(IMAGE_SUFFIXES)]
        self._others = [name for name in everything if not name.lower().endswith(IMAGE_SUFFIXES)]
        refuse_masks(root, names)
        if self._others:
            counts = Counter(Path(name).suffix.lower() or "without a suffix" for name in self._others)
            warn_once(
                f"Files in {path} that are in no format that shiftune reads are passed over: "
                f"{', '.join(f'{count:,} {suffix}' for suffix, count in counts.most_common())}. Convert any "
                "that are images to PNG or TIFF."
            )
        self.ids = [names[n] for n in self._keep(path, [root / name for name in names], skip_corrupt)]

    def labels(self) -> list[str]:
        refuse_annotation_files(self.path, self.ids, self._others)
        return folder_labels(self.path, self.ids, "image")
