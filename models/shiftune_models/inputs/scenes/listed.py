"""Scenes that a manifest lists, or that an array holds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.rows import label_name
from shiftune_models.data.store import digest_of
from shiftune_models.errors import InputError
from shiftune_models.inputs.images.annotations import names_a_mask
from shiftune_models.inputs.images.arrays import ImageArray
from shiftune_models.inputs.images.manifests import ImageManifest, image_column
from shiftune_models.inputs.images.ranges import scaled
from shiftune_models.inputs.scenes.layout import MASK_SUFFIXES
from shiftune_models.inputs.scenes.mask_files import drawings, from_array
from shiftune_models.inputs.scenes.masks import MaskFiles, wrong_size
from shiftune_models.inputs.scenes.samples import SceneFiles, Scenes
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.cells import as_text
from shiftune_models.io.sheets import Sheet
from shiftune_models.tasks.detection.task import Detection
from shiftune_models.tasks.maps import Size

BOXES_SUFFIX = ".boxes"  # of a file with the text of boxes that were given in memory
_GLANCE = 100


def label_column(sheet: Sheet, data: DataConfig) -> tuple[str, str] | None:
    """Return the column that names a label file for each picture, and the task of those files."""
    pictures = image_column(sheet, data)
    apart = {pictures, *map(sheet.find, data.unread_columns())}
    usual = None if data.task else sheet.find("label") or sheet.find("class")  # Classes come before masks.
    stated = sheet.find(data.first_label) or usual
    names = [stated] if stated else [name for name in sheet.cells if name not in apart]
    for name in sorted(names, key=lambda name: not names_a_mask(name)) if pictures else ():
        cells = as_text(sheet.cells[name].head(_GLANCE)).str.lower()
        for suffixes, task in (MASK_SUFFIXES, MaskFiles.task), (BOXES_SUFFIX, Detection.name):
            if 2 * cells.str.endswith(suffixes).sum() > (cells != "").sum():
                return name, task
    return None


def listed_files(sheet: Sheet, name: str) -> list[str]:
    return [text.replace("\\", "/") for text in as_text(sheet.cells[name])]


class SceneManifest(SceneFiles, ImageManifest):
    def __init__(self, sheet: Sheet, data: DataConfig, name: str) -> None:
        found = label_column(sheet, data)
        self._is_labelled = found is not None and found[1] == data.task
        super().__init__(sheet, replace(data, label_column=found[0]) if found else data, name)
        self.root = sheet.path.parent
        self.names = listed_files(self.sheet, name)

    @cached_property
    def _labels(self) -> list[str]:
        if not self._is_labelled:
            raise InputError(
                f"{self.path} must be labelled for {self.data.task}. A manifest needs a column with the path "
                "of each picture's mask. For boxes, give a folder."
            )
        column, root = label_name(self.sheet, self.data), self.path.parent
        names = listed_files(self.sheet, column)
        lacking = np.array([not (root / name).is_file() for name in names])
        self.sheet.refuse(self.sheet.cells[column], lacking, f"is not a file in {root}. Correct the path.")
        if self.data.task == Detection.name:
            return [(root / name).read_text("utf-8") for name in names]
        pictures = [str(file.absolute()) for file in self.files]
        pairs = dict(zip(pictures, names, strict=True))
        differs = np.array([pairs[picture] != name for picture, name in zip(pictures, names, strict=True)])
        self.sheet.refuse(self._paths, differs, "has several masks. Keep one, with all its classes.")
        texts = MaskFiles(root, pairs).read_some(dict(zip(pictures, self.own_sizes(), strict=True)))
        return [texts[picture] for picture in pictures]

    def labels(self) -> list[str]:
        return self._labels


def holds_masks(file: ArrayFile) -> bool:
    try:
        y = file.y()
    except InputError:
        return False
    return file.x.ndim in (3, 4) and y.ndim > 2 and len(y) == len(file.x)


class SceneArray(Scenes, ImageArray):
    """Pictures as `x`, and their masks as `y`."""

    def __init__(self, file: ArrayFile, data: DataConfig) -> None:
        super().__init__(file)
        self.data = data
        self.root = file.path
        self.names = [f"{name}.png" for name in self.ids]

    def own_sizes(self) -> list[Size]:
        return [(self._x.shape[2], self._x.shape[3])] * len(self._x)

    def stored_pixels(self, number: int, model: ModelConfig) -> Array:
        return scaled(self._x[number], model)

    def content_hash(self, numbers: Sequence[int]) -> str:
        return "".join(digest_of(self._x[number]) for number in numbers)

    @cached_property
    def _labels(self) -> list[str]:
        y = self.file.y()
        if y.ndim < 3 or len(y) != len(self.ids) or self.data.task != MaskFiles.task:
            raise InputError(
                f"`y` in {self.path} has shape {y.shape}. An array holds masks, as N x height x width. For "
                "boxes, give a folder."
            )
        found = drawings(lambda: map(from_array, y, self.ids))
        if found[0].places.size != self.own_sizes()[0]:
            raise wrong_size(self.path, found[0], self.own_sizes()[0])
        return [drawing.text() for drawing in found]

    def labels(self) -> list[str]:
        return self._labels
