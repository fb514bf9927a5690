"""Lists of images: a sheet with a column of paths, or a text file with a path and a label on each line."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from shiftune_models.configuration.config import DataConfig, one_or_several
from shiftune_models.data.rows import ROW_COLUMN, Rows
from shiftune_models.errors import InputError, listed, warn_once
from shiftune_models.inputs.images.annotations import BOX, names_a_mask, refuse_annotation_columns
from shiftune_models.inputs.images.folders import ImageFiles
from shiftune_models.io.cells import as_text
from shiftune_models.io.image_lists import IMAGE_SUFFIXES, LIST_LINE, is_image_list
from shiftune_models.io.label_sets import holds_flags
from shiftune_models.io.sheets import Sheet, is_sheet, read_pages, read_sheet
from shiftune_models.io.text_files import text_lines

_GLANCE = 100
LIST_SUFFIXES = (".txt", ".lst", ".list")


def read_list(path: Path) -> Sheet:
    try:
        lines = list(text_lines(path))
    except (UnicodeDecodeError, OSError) as error:
        raise InputError(f"Cannot read {path} as text ({error}). Save it as UTF-8.") from None
    rows = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        found = LIST_LINE.fullmatch(line)
        if found:
            label = found[2] or ""
            is_several = re.fullmatch(r"\d[\d\s,]*\d", label) and not re.match(BOX, label)
            rows[number] = found[1], re.sub(r"[\s,]+", ";", label) if is_several else label
        elif line and not line.startswith("#"):
            raise InputError(
                f"{path}, row {number}: {line!r:.80} is not the path of an image and its label. Remove any "
                "title. A table needs two or more columns in every row, and texts go in a .csv file."
            )
    if not rows:
        raise InputError(f"{path} lists no images. Give one path a line.")
    return Sheet(path, pd.DataFrame.from_dict(rows, "index", "string", ["path", "label"]))


def image_column(sheet: Sheet, data: DataConfig) -> str | None:
    """Return the column that holds paths of images. A sheet that has one is a manifest."""
    if any(name.lower().endswith(IMAGE_SUFFIXES) for name in sheet.cells):
        raise InputError(f"{sheet.path} has no header. Add a first row such as `path,label`.")
    apart = set(map(sheet.find, data.unread_columns()))
    found = []
    for name, cells in zip(sheet.cells, sheet.cells.head(_GLANCE).to_numpy(object).T, strict=True):
        count = sum(isinstance(x, str) and x.rstrip().lower().endswith(IMAGE_SUFFIXES) for x in cells)
        if name not in apart and 2 * count > len(cells):
            found.append(name)
    # Another such column may hold their masks.
    return min(
        found, key=lambda name: (name == sheet.find(data.first_label), names_a_mask(name)), default=None
    )


def listed_images(path: Path, data: DataConfig) -> list[Path]:
    """Return the paths as a list file or a manifest writes them. They need not exist."""
    is_text = path.suffix.lower() in LIST_SUFFIXES
    if is_text and is_image_list(path):
        return _as_paths(read_list(path).cells["path"])
    name = image_column(next(read_pages(path, data.sheet)), data) if is_text or is_sheet(path) else None
    return _as_paths(read_sheet(path, data.sheet).cells[name]) if name else []


def _as_paths(cells: pd.Series) -> list[Path]:
    return [Path(text.replace("\\", "/")) for text in as_text(cells)]


class ImageManifest(Rows, ImageFiles):
    """The images that a sheet lists. Relative paths start at the sheet's folder."""

    def __init__(self, sheet: Sheet, data: DataConfig, name: str) -> None:
        if ROW_COLUMN in sheet.cells:
            data = replace(data, id_column=ROW_COLUMN)
        paths = as_text(sheet.cells[name])
        files = [sheet.path.parent / path for path in _as_paths(paths)]
        sheet.refuse(
            paths,
            np.array([not os.path.isfile(file) for file in files]),  # noqa: PTH113  # no error for a long name
            f"is not a file in {sheet.path.parent}. Correct the path. If the other columns are the data, "
            "name this one as data.id_column.",
        )
        kept = self._keep(sheet.path, files, data.skip_corrupt)
        apart = {name, *map(sheet.find, data.unread_columns())}
        others = [other for other in sheet.cells if other not in apart]
        self.sheet = replace(sheet, cells=sheet.cells.iloc[kept])
        usual = sheet.find("label") or sheet.find("class")
        are_labels = len(others) == 1 or (not usual and all(holds_flags(sheet.cells[x]) for x in others))
        self.data = data
        if others and are_labels and not data.label_column:
            self.data = replace(data, label_column=one_or_several(others))
        label = sheet.find(self.data.first_label) or usual
        unused = [other for other in others if other not in (label, *self.data.flag_columns())]
        if unused:
            warn_once(
                f"{sheet.path} is read as a list of images, so the network sees none of {listed(unused)}. If "
                f"those are the data, name {name!r} as data.id_column."
            )
        self._paths = paths.iloc[kept]
        self._label = label
        self._others = others
        self.ids = self._own_ids() or self._paths.tolist()

    def labels(self) -> list[str]:
        refuse_annotation_columns(self.sheet, self._paths, self._label, self._others)
        labels = super().labels()
        pairs = pd.DataFrame({"path": self._paths, "label": labels})
        is_twice = pairs["path"].duplicated() & ~pairs.duplicated()
        problem = "is listed twice, with different labels. If both apply, put them in one cell, as `cat;dog`."
        self.sheet.refuse(self._paths, is_twice, problem)
        return labels
