"""Samples that are the rows of a sheet: measurements, or the paths of images."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftune_models.config import Column, DataConfig
from shiftune_models.data.columns import encode, parse_numbers
from shiftune_models.data.folders import IMAGE_SUFFIXES, ImageFiles
from shiftune_models.data.labels import listed
from shiftune_models.data.pixels import Array, Shape
from shiftune_models.data.samples import Samples
from shiftune_models.data.sheets import Sheet, as_text, plain
from shiftune_models.data.times import read_times
from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)

ROW_COLUMN = "shiftune_row"  # the ids of images that were given in memory
_CHUNK_VALUES, _FEW_CLASSES, _GLANCE = 2_000_000, 20, 100
_LIST_OF_LABELS = r"\['.*' *,? *'.*'\]|\[[0-9]+(?:[, ]+[0-9]+)+\]|[0-9]+(?:[;|] ?[0-9]+)+"


def label_name(sheet: Sheet, data: DataConfig) -> str:
    name = data.label_column or sheet.find("label") or sheet.find("class") or "label"
    return str(sheet.column(name, "Name the column of classes as data.label_column.").name)


def image_column(sheet: Sheet, data: DataConfig) -> str | None:
    """A sheet that has one is a manifest."""
    if any(name.lower().endswith(IMAGE_SUFFIXES) for name in sheet.cells):
        raise InputError(f"{sheet.path} has no header. Add a first row such as `path,label`.")
    apart = {plain(name) for name in data.unread_columns()}
    for name, cells in sheet.cells.head(_GLANCE).items():
        if plain(name) not in apart and as_text(cells).str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5:
            return name
    return None


class _Rows(Samples):
    """What the columns that are not inputs say of each sample."""

    sheet: Sheet
    data: DataConfig

    def _own_ids(self) -> list[str] | None:
        name = self.sheet.find(self.data.id_column)
        return as_text(self.sheet.cells[name]).tolist() if name else None

    def labels(self) -> list[str]:
        text = self.sheet.filled(label_name(self.sheet, self.data), "is no label. Label or remove that row.")
        names = pd.Series(text.unique(), dtype="string")
        values, _ = parse_numbers(names.str.replace(",", "."), ".")
        if np.isfinite(values).mean() > 0.9:
            has_fractions = bool((values[np.isfinite(values)] % 1 != 0).any())
            is_many, is_sparse = len(names) > _FEW_CLASSES, 2 * len(names) > len(text)
            if has_fractions + is_many + is_sparse >= 2:
                raise InputError(
                    f"{self.path}, column {text.name!r} holds continuous labels: {len(names):,} different "
                    "numbers. shiftune classifies: bin them."
                )
        known, parts = set(names), names.str.split(r"\s*[,;|]\s*", regex=True)
        joined = parts.map(lambda each: len(each) > 1 and known.issuperset(each) and not each[0].isdecimal())
        several = names[joined.to_numpy(bool) | names.str.fullmatch(_LIST_OF_LABELS).to_numpy(bool)]
        self.sheet.refuse(text, text.isin(several), "holds multiple labels, and shiftune takes one a sample.")
        return text.str.normalize("NFC").tolist()

    def groups(self) -> list[str] | None:
        name = self.data.group_column
        return self.sheet.filled(name, "names no group. Fill it in.").tolist() if name else None

    def times(self) -> Array | None:
        name = self.data.time_column
        return read_times(self.sheet, name, self.data.decimal) if name else None


class Table(_Rows):
    def __init__(self, sheet: Sheet, data: DataConfig, columns: Sequence[Column]) -> None:
        self.path, self.sheet, self.data, self.columns = sheet.path, sheet, data, tuple(columns)
        for column in columns:
            sheet.column(column.name, "The model reads it. Add it, or train with it in data.ignore_columns.")
        self.ids = self._own_ids() or list(map(str, range(sheet.start, sheet.start + len(sheet.cells))))

    def natural_shape(self) -> Shape:
        return (sum(column.width for column in self.columns),)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks(self.natural_shape()):
            digest.update(chunk.tobytes())
        return digest.hexdigest()

    def chunks(self, shape: Shape) -> Iterator[Array]:
        rows = _CHUNK_VALUES // shape[0]
        for start in range(0, len(self.ids), rows):
            page = replace(self.sheet, cells=self.sheet.cells.iloc[start : start + rows])
            yield encode(page, self.columns, self.data.decimal)


class Manifest(_Rows, ImageFiles):
    """Relative paths start at its folder."""

    def __init__(self, sheet: Sheet, data: DataConfig, name: str) -> None:
        if ROW_COLUMN in sheet.cells:
            data = replace(data, id_column=ROW_COLUMN)
        paths = as_text(sheet.cells[name])
        files = [sheet.path.parent / path.replace("\\", "/") for path in paths]
        sheet.refuse(
            paths,
            np.array([not os.path.isfile(file) for file in files]),  # noqa: PTH113  # no error for a long name
            f"is not a file in {sheet.path.parent}. Correct the path. If the other columns are the data, "
            "name this one as data.id_column.",
        )
        kept = self._keep(sheet.path, files, data.skip_corrupt)
        others = [other for other in sheet.cells if other != name and other not in data.unread_columns()]
        self.sheet = replace(sheet, cells=sheet.cells.iloc[kept])
        self.data = replace(data, label_column=data.label_column or others[0]) if len(others) == 1 else data
        if sum(parse_numbers(sheet.cells[x].head(_GLANCE), data.decimal)[1].sum() == 0 for x in others) > 1:
            logger.warning(
                "%s is read as a list of images, so the network sees none of %s. If those are the data, name "
                "%r as data.id_column.",
                *(sheet.path, listed(others), name),
            )
        self._paths = paths.iloc[kept]
        self.ids = self._own_ids() or self._paths.tolist()

    def labels(self) -> list[str]:
        labels = super().labels()
        pairs = pd.DataFrame({"path": self._paths, "label": labels})
        self.sheet.refuse(
            self._paths,
            pairs["path"].duplicated() & ~pairs.duplicated(),
            "is listed with multiple labels, and shiftune takes one a sample.",
        )
        return labels
