"""Whole pictures, from a folder, a manifest or an array, with their masks or boxes."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from shiftune_models.arrays import Array, Shape, ragged
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples, Subset
from shiftune_models.data.scenes import Scene
from shiftune_models.errors import InputError, warn_once
from shiftune_models.inputs.images.decoding import read_orientation
from shiftune_models.inputs.images.folders import ImageFiles, files_hash, read_pixels
from shiftune_models.inputs.images.ranges import ImageSamples
from shiftune_models.inputs.scenes.boxes import BoxFiles, boxes_at, find_boxes
from shiftune_models.inputs.scenes.layout import Layout
from shiftune_models.inputs.scenes.masks import MaskFiles, find_masks, masks_at, shows_masks
from shiftune_models.inputs.scenes.sizes import resized, working_size
from shiftune_models.io.sheets import is_sheet
from shiftune_models.tasks.maps import Size
from shiftune_models.tasks.parts import Numbering

NAME = "scenes"
_MOST_PIXELS, _FEWEST_PICTURES, _MOST_PICTURES = 20_000_000, 10, 1000  # of a domain, for a frozen backbone
_CHUNK_BYTES = 3_000_000
_BELOW_BLACK = -0.25
_WANTED = {
    MaskFiles.task: "masks/, with one mask of all classes for each picture. Export polygons as masks",
    BoxFiles.task: "COCO, YOLO or Pascal VOC files. Export others, such as LabelMe's or CVAT's, as COCO",
}


class LabelFiles(Protocol):
    """The files that label a folder's pictures, in one of the formats of one task."""

    @property
    def task(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def files(self) -> Sequence[Path]: ...

    def read(self, sizes: Mapping[str, Size]) -> list[str]:
        """Return a text for each of these pictures, which are given with their upright sizes."""

    def read_some(self, sizes: Mapping[str, Size]) -> dict[str, str]:
        """Return the texts of those of these pictures that have a label."""


def has_places(data: DataConfig) -> bool:
    """Return whether the task's labels have a place in a picture, which makes pictures scenes."""
    return data.task in (MaskFiles.task, BoxFiles.task)


def find_labels(layout: Layout, task: str | None) -> LabelFiles | None:
    """Return the label files of this task, or else of whichever has any. Pascal VOC has a few masks too."""
    masks = find_masks(layout) if task == MaskFiles.task or (not task and shows_masks(layout)) else None
    if task == MaskFiles.task or (masks and 2 * len(masks.pairs) >= len(layout.pictures)):
        return masks
    return find_boxes(layout.root, layout.pictures, layout.others) or masks


class Scenes(ImageSamples):
    kind = NAME
    data: DataConfig
    root: Path
    names: list[str]  # each picture's path from the root, by which label files are matched to it

    @abstractmethod
    def own_sizes(self) -> list[Size]:
        """Return each upright picture's height and width, without decoding it."""

    @abstractmethod
    def stored_pixels(self, number: int, model: ModelConfig) -> Array:
        """Return one upright picture as (channels, height, width): bytes, or floats where white is 1."""

    @abstractmethod
    def content_hash(self, numbers: Sequence[int]) -> str: ...

    def pixels(self, number: int, model: ModelConfig) -> Array:
        """Return it at its own size, as bytes of (height, width, 3)."""
        values = self.stored_pixels(number, model)
        if values.dtype != np.uint8:
            if np.mean(values < _BELOW_BLACK) > 0.05:
                raise InputError(
                    f"{self.path}: {self.ids[number]} has many values below 0, as if it were normalised. "
                    "Give pictures from 0 to 1, or from 0 to 255."
                )
            values = (255 * values.clip(0, 1)).round().astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(values, (3, *values.shape[1:])).transpose(1, 2, 0))

    def affordable(self, model: ModelConfig) -> float:
        """A frozen backbone's maps are stored, which takes time and disk."""
        if not model.frozen:
            return np.inf
        pixels = np.mean([np.prod(working_size(size, model)) for size in self.own_sizes()])
        return int(np.clip(_MOST_PIXELS / pixels, _FEWEST_PICTURES, _MOST_PICTURES))

    def natural_shape(self) -> Shape:
        return (3, *np.median(self.own_sizes(), axis=0).astype(int).tolist())

    def fingerprint(self, model: ModelConfig) -> str:
        return self.fingerprint_of(range(len(self.ids)), model)

    def fingerprint_of(self, numbers: Sequence[int], model: ModelConfig) -> str:
        return f"{NAME}{self.content_hash(numbers)}{model.pixel_ranges}{model.encoding}"

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        return self.chunks_of(range(len(self.ids)), model)

    def only(self, kept: Array) -> Samples:
        return _SomeScenes(self, kept)

    def labels_at(self, path: Path, classes: Sequence[str]) -> dict[str, str] | None:
        if path.is_file() and path.suffix.lower() != ".json" and is_sheet(path):
            return None
        find = masks_at if self.data.task == MaskFiles.task else boxes_at
        found = find(path, self.root, self.names)
        if found is None:
            raise InputError(f"{path} has no labels for {self.data.task} that match {self.path} by name.")
        texts = found.read_some(dict(zip(self.names, self.own_sizes(), strict=True)))
        return {own: texts[name] for own, name in zip(self.ids, self.names, strict=True) if name in texts}

    def chunks_of(self, numbers: Sequence[int], model: ModelConfig) -> Iterator[Array]:
        rows: list[Array] = []
        for number in numbers:
            pixels = self.pixels(number, model)
            own_size = pixels.shape[0], pixels.shape[1]
            rows.append(Scene(resized(pixels, working_size(own_size, model)), own_size).row())
            if sum(map(len, rows)) >= _CHUNK_BYTES or number == numbers[-1]:
                yield ragged(rows)
                rows = []


def scenes_of(samples: Samples) -> list[Scenes]:
    return cast(list[Scenes], samples.parts())


def sizes_of(samples: Samples) -> list[Size]:
    return [size for part in scenes_of(samples) for size in part.own_sizes()]


class _SomeScenes(Subset):
    """Only these are decoded."""

    _whole: Scenes

    def fingerprint(self, model: ModelConfig) -> str:
        return self._whole.fingerprint_of(np.flatnonzero(self._kept).tolist(), model)

    def only(self, kept: Array) -> Samples:
        both = self._kept.copy()
        both[self._kept] = kept
        return self._whole.only(both)

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        return self._whole.chunks_of(np.flatnonzero(self._kept).tolist(), model)


class SceneFiles(Scenes, ImageFiles):
    @cached_property
    def _sizes(self) -> list[Size]:
        return [read_orientation(file)[1] for file in self.files]

    def own_sizes(self) -> list[Size]:
        return self._sizes

    def stored_pixels(self, number: int, model: ModelConfig) -> Array:
        return read_pixels(self.files[number], model)

    def content_hash(self, numbers: Sequence[int]) -> str:
        return files_hash(self.files[number] for number in numbers)


class SceneFolder(SceneFiles):
    """The pictures under a folder, or just one. Its label files are opened only when labels are asked for."""

    def __init__(self, path: Path, data: DataConfig) -> None:
        self.data = data
        self.label_form = str(data.task)
        self.layout = Layout.of(path, data.task == BoxFiles.task)
        self.root = self.layout.root
        kept = self._keep(path, [self.root / name for name in self.layout.pictures], data.skip_corrupt)
        doubtful = self.layout.doubtful_masks()
        if doubtful:
            warn_once(
                f"{len(doubtful):,} images in {path}, such as {doubtful[0]}, lie beside others as masks do, "
                "so they are not read as pictures. If they are, give their folder as a path of its own."
            )
        ids = self.layout.ids()
        self.ids = [ids[number] for number in kept]
        self.names = [self.layout.pictures[number] for number in kept]

    @cached_property
    def label_files(self) -> LabelFiles:
        found = find_labels(self.layout, self.data.task)
        if found is None:
            raise InputError(
                f"{self.path} must be labelled for {self.data.task}, and no labels match its pictures by "
                f"name. Give the folder that holds images/ and, beside it, {_WANTED[self.label_form]}."
            )
        return found

    @cached_property
    def _labels(self) -> list[str]:
        return self.label_files.read(dict(zip(self.names, self.own_sizes(), strict=True)))

    def labels(self) -> list[str]:
        return self._labels

    def numbering(self) -> Numbering:
        try:
            found = self.data.task == BoxFiles.task and self.label_files
        except InputError:  # The pictures need no labels.
            found = None
        own = found.numbering() if isinstance(found, BoxFiles) else Numbering()
        pairs = zip(self.ids, self.names, strict=True)
        return Numbering({x: own.samples[name] for x, name in pairs if name in own.samples}, own.classes)
