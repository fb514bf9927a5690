"""Texts as samples. Each is encoded as bytes: its other columns' values, and then its UTF-8."""

import hashlib
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.ragged import ragged
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError, warn_once
from shiftune_models.inputs.class_folders import find_files, folder_labels
from shiftune_models.inputs.images.folders import IMAGE_SUFFIXES
from shiftune_models.inputs.tables.encoding import MOST_CATEGORIES, encode_rows, is_mostly_distinct
from shiftune_models.inputs.tables.kind import TableRows
from shiftune_models.inputs.text.words import WORD
from shiftune_models.io.cells import as_text
from shiftune_models.io.grids import open_text
from shiftune_models.io.sheets import Sheet

MAX_CHARACTERS, USUAL_COLUMN = 1_000_000, "text"
_CHUNK, _GLANCE, _SENTENCE, _FEWEST_TEXTS = 1024, 1000, 5, 10
_TEXT_NAME = re.compile(
    r"(?i)(.*[ _])?(text|sentence|review|message|comment|body|content|tweet|query|utterance)s?"
)
_NO_TEXT = "has no text to read. Fill it in, or remove the row."
_TOO_LONG = f"has over {MAX_CHARACTERS:,} characters, the limit for a text. Split it."


def encode_texts(texts: Sequence[str], columns: Array) -> Array:
    typed = (
        unicodedata.normalize("NFC", text).replace("\r\n", "\n").encode(errors="replace") for text in texts
    )
    return ragged([np.frombuffer(own.tobytes() + x, np.uint8) for own, x in zip(columns, typed, strict=True)])


def decode_texts(samples: Array, model: ModelConfig) -> tuple[list[str], Array]:
    size = 4 * (width := column_width(model))
    columns = np.frombuffer(b"".join(row[:size] for row in samples), np.float32).reshape(len(samples), width)
    return [row[size:].tobytes().decode() for row in samples], columns


def column_width(model: ModelConfig) -> int:
    return sum(column.width for column in model.columns)


class Texts(Samples):
    kind = "text"

    @property
    @abstractmethod
    def texts(self) -> list[str]: ...

    @abstractmethod
    def columns(self, model: ModelConfig, rows: slice) -> Array:
        """Encoded. A text that cannot be used is refused here."""

    def natural_shape(self) -> Shape:
        return (1,)

    def fingerprint(self, model: ModelConfig) -> str:
        digest = hashlib.sha256()
        for row in (row for chunk in self.chunks(model) for row in chunk):
            digest.update(hashlib.sha256(row).digest())
        return digest.hexdigest()

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        for rows in (slice(start, start + _CHUNK) for start in range(0, len(self.ids), _CHUNK)):
            yield encode_texts(self.texts[rows], self.columns(model, rows))


class TextRows(Texts, TableRows):
    label_form = "cells"

    @cached_property
    def _cells(self) -> pd.Series:
        """Several columns are joined. A model of files has no name for its column, so any one will do."""
        names, sheet = self.data.text_columns(), self.sheet
        if (
            names == [USUAL_COLUMN]
            and not sheet.find(USUAL_COLUMN)
            and len(found := prose_columns(sheet, self.data)) == 1
        ):
            warn_once(f"{self.path} has no column {USUAL_COLUMN!r}, so {found[0]!r} is read as the text.")
            names = found
        if (
            sheet.cells.shape[1] == 1
            and sheet.positions is not None
            and ".xls" not in self.path.suffix.lower()
        ):
            for row in sheet.positions.index.difference(sheet.cells.index):  # it was taken for an empty row
                raise InputError(f"{self.path}, row {row}: an empty cell {_NO_TEXT}")
        first, *others = (as_text(self.sheet.column(x, "It is data.text_column. Add it.")) for x in names)
        return first.str.cat(others, "\n").str.strip() if others else first

    @cached_property
    def texts(self) -> list[str]:
        return self._cells.tolist()

    def columns(self, model: ModelConfig, rows: slice) -> Array:
        cells, page = self._cells.iloc[rows], replace(self.sheet, cells=self.sheet.cells.iloc[rows])
        page.refuse(cells, cells.str.len() > MAX_CHARACTERS, _TOO_LONG)
        if not model.columns:
            page.refuse(cells, cells == "", _NO_TEXT)
            return np.zeros((len(cells), 0), np.float32)
        if (cells == "").any():
            warn_once(
                f"{self.path} has empty texts in {cells.name!r}. Those rows are read by their other columns."
            )
        return encode_rows(page, model.columns, self.data.decimal)


class TextFiles(Texts):
    """Every .txt file under a folder, sorted by path, or just one."""

    def __init__(self, path: Path) -> None:
        self.path, (self._root, files) = (
            path,
            (path, find_files(path)) if path.is_dir() else (path.parent, [path]),
        )
        names = sorted(file.relative_to(self._root).as_posix() for file in files)
        self.ids = [name for name in names if name.lower().endswith(".txt")]
        if others := sorted(set(names) - set(self.ids)):
            warn_once(
                f"{len(others):,} files in {path}, such as {others[0]}, are no .txt, and are passed over."
            )

    @cached_property
    def texts(self) -> list[str]:
        return [_read(self._root / name) for name in self.ids]

    def columns(self, model: ModelConfig, rows: slice) -> Array:
        return np.zeros((len(self.ids[rows]), 0), np.float32)

    def labels(self) -> list[str]:
        return folder_labels(self.path, self.ids, "text")


def _read(file: Path) -> str:
    try:
        with open_text(file) as stream:
            text = stream.read(MAX_CHARACTERS + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {file} as text ({error}). Save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{file} {_TOO_LONG}")
    if not text.strip():
        raise InputError(f"{file} is empty, and has no text to read. Fill it in, or remove it.")
    return text.strip()


def holds_texts(folder: Path) -> bool:
    """Beside images, .txt files are notes or labels."""
    found = False
    for file in find_files(folder):
        if file.name.lower().endswith(IMAGE_SUFFIXES):
            return False
        found = found or file.suffix.lower() == ".txt"
    return found


def prose_columns(sheet: Sheet, data: DataConfig) -> list[str]:
    """Those that hold sentences, and neither names, codes nor categories."""
    named = (
        data.label_column or "label",
        *data.unread_columns(),
        *data.category_columns,
        *data.number_columns,
    )
    apart, glance = set(map(sheet.find, named)), sheet.cells.iloc[:: 1 + len(sheet.cells) // _GLANCE]
    free = [name for name in glance if name not in apart]
    is_alone = len(free) <= 1 + (not sheet.find(named[0]))  # one of them has yet to be found as the label
    return [x for x in free if glance[x].dtype.kind == "O" and _is_prose(glance[x], is_alone)]


def _is_prose(cells: pd.Series, is_alone: bool) -> bool:
    if not isinstance(next(iter(cells.dropna()), None), str):
        return False
    text = as_text(cells)
    if (text := text[text != ""]).empty:
        return False
    words = [word for own in text for word in WORD.findall(own[:500]) if word[0].isalpha()]
    length, distinct = len(words) / len(text), text.nunique()
    has_spaces = text.str.contains(r"\s|[^\x00-\x7f]").mean() > 0.5  # paths and addresses have words too
    is_varied = is_mostly_distinct(text) or distinct > max(MOST_CATEGORIES, 0.3 * len(text))
    if is_alone or _TEXT_NAME.fullmatch(str(cells.name)):
        is_few = distinct > 0.5 * len(text) and len(text) <= MOST_CATEGORIES
        return bool(
            has_spaces
            and length >= 2
            and (is_varied or is_few or (is_alone and length >= _SENTENCE and distinct > _FEWEST_TEXTS))
        )
    are_names = 2 * sum(word.istitle() for word in words) > len(words)
    return bool(has_spaces and is_varied and length >= _SENTENCE and not are_names)
