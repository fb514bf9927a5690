"""Texts as samples. Each is encoded as bytes: its other columns' values, and then its UTF-8."""

import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from shiftune_models.arrays import Array, Shape, ragged
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, warn_once
from shiftune_models.inputs.class_folders import find_files, folder_labels
from shiftune_models.inputs.tables.encoding import encode_rows
from shiftune_models.inputs.tables.kind import TableRows
from shiftune_models.inputs.text.choosing import prose_columns
from shiftune_models.io.cells import as_text
from shiftune_models.io.image_lists import IMAGE_SUFFIXES
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.text_files import open_text

USUAL_COLUMN = "text"
_MAX_CHARACTERS = 1_000_000
_CHUNK = 1024
_NO_WORDS = "Each is read as a text without words."
_TOO_LONG = f"has over {_MAX_CHARACTERS:,} characters, the limit for a text. Split it."


def encode_texts(texts: Sequence[str], columns: Array) -> Array:
    typed = [unicodedata.normalize("NFC", x).replace("\r\n", "\n").encode(errors="replace") for x in texts]
    return ragged([np.frombuffer(own.tobytes() + x, np.uint8) for own, x in zip(columns, typed, strict=True)])


def decode_texts(samples: Array, model: ModelConfig) -> tuple[list[str], Array]:
    size = 4 * column_width(model)
    columns = np.frombuffer(b"".join(row[:size] for row in samples), np.float32)
    return [row[size:].tobytes().decode() for row in samples], columns.reshape(len(samples), size // 4)


def column_width(model: ModelConfig) -> int:
    return sum(column.width for column in model.columns)


class Texts(Samples):
    kind = "text"

    @property
    @abstractmethod
    def texts(self) -> list[str]: ...

    def columns(self, model: ModelConfig, rows: slice) -> Array:
        """Return the encoded values that stand beside these rows' texts."""
        return np.zeros((len(self.ids[rows]), 0), np.float32)

    def natural_shape(self) -> Shape:
        return (1,)

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        for rows in (slice(start, start + _CHUNK) for start in range(0, len(self.ids), _CHUNK)):
            yield encode_texts(self.texts[rows], self.columns(model, rows))


class TextRows(Texts, TableRows):
    label_form = "cells"

    @classmethod
    def of(cls, sheet: Sheet, data: DataConfig) -> Self:
        """Read a sheet. In a lone column, what its reader took for an empty row is an empty text."""
        is_lone = sheet.cells.shape[1] == 1 and ".xls" not in sheet.path.suffix.lower()
        if is_lone and sheet.positions is not None:
            sheet = replace(sheet, cells=sheet.cells.reindex(sheet.positions.index))
        return cls(sheet, data)

    @cached_property
    def texts(self) -> list[str]:
        names = self.data.text_columns()
        if names == [USUAL_COLUMN] and not self.sheet.find(USUAL_COLUMN):
            found = prose_columns(self.sheet, self.data)
            if len(found) == 1:  # a model of files has no name for its column, so any one will do
                warn_once(f"{self.path} has no column {USUAL_COLUMN!r}, so {found[0]!r} is read as the text.")
                names = found
        first, *others = (as_text(self.sheet.column(x, "It is data.text_column. Add it.")) for x in names)
        cells = first.str.cat(others, "\n").str.strip() if others else first
        self.sheet.refuse(cells, cells.str.len() > _MAX_CHARACTERS, _TOO_LONG)
        if (cells == "").any():
            warn_once(f"{self.path} has empty texts, such as in row {(cells == '').idxmax()}. {_NO_WORDS}")
        return cells.tolist()

    def columns(self, model: ModelConfig, rows: slice) -> Array:
        return encode_rows(self.sheet.part(rows), model.columns, self.data.decimal)


class TextFiles(Texts):
    """Every .txt file under a folder, sorted by path, or just one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._root = path if path.is_dir() else path.parent
        files = find_files(path) if path.is_dir() else [path]
        names = sorted(file.relative_to(self._root).as_posix() for file in files)
        self.ids = [name for name in names if name.lower().endswith(".txt")]
        others = [name for name in names if not name.lower().endswith(".txt")]
        if others:
            warn_once(
                f"{len(others):,} files in {path}, such as {others[0]}, are no .txt, and are passed over."
            )

    @staticmethod
    def are_at(path: Path, data: DataConfig) -> bool:
        if not path.is_dir():
            return bool(data.text_column) and path.suffix.lower() == ".txt"
        if any(file.name.lower().endswith(IMAGE_SUFFIXES) for file in find_files(path)):
            return False  # beside images, .txt files are notes or labels
        return any(file.suffix.lower() == ".txt" for file in find_files(path))

    @cached_property
    def texts(self) -> list[str]:
        return [_read(self._root / name) for name in self.ids]

    def labels(self) -> list[str]:
        return folder_labels(self.path, self.ids, "text")


def _read(file: Path) -> str:
    try:
        with open_text(file) as stream:
            text = stream.read(_MAX_CHARACTERS + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {file} as text ({error}). Save it as UTF-8.") from None
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"{file} {_TOO_LONG}")
    if not text.strip():
        warn_once(f"{file.parent} has empty files. {_NO_WORDS}")
    return text.strip()
