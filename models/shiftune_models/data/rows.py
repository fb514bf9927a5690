"""Samples that are the rows of a sheet."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import Column
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.io.cells import as_text, holds_lists
from shiftune_models.io.label_sets import BLANK, EMPTY_LIST, as_cells, from_flags, read_flags
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import name_finder
from shiftune_models.io.times import read_times
from shiftune_models.tasks import task_named
from shiftune_models.tasks.base import TypedLabels

ROW_COLUMN = "shiftune_row"  # the ids of files that were given in memory


class EmptyColumnError(InputError):
    """An input column has no value on any page."""


def read_categories(sheet: Sheet, column: Column) -> tuple[Array, Array]:
    """Return each cell's index among the column's categories, and whether it is empty.

    One that was rare or unseen has the index -1.
    """
    numbers, texts = sheet.texts(column.name)
    indices = map(name_finder(column.categories or (), heeds_prefixes=column.heeds_prefixes), texts)
    known = np.array([-1 if index is None else index for index in indices])
    return known[numbers], np.array([not text for text in texts])[numbers]


def label_name(sheet: Sheet, data: DataConfig) -> str:
    """Return the column of labels, or the first of several. A column `label` may stand in for those."""
    usual = sheet.find("label") or sheet.find("class")
    stated = usual if data.flag_columns() and not sheet.find(data.first_label) else None
    name = stated or data.first_label or usual or "label"
    return str(sheet.column(name, "Name the column of labels as data.label_column.").name)


def _joined_flags(sheet: Sheet, names: Sequence[str]) -> list[str]:
    """Return each row's labels as one cell. A gap is a 0 only where nobody wrote one, as among ticks."""
    columns = []
    for name in names:
        cells = sheet.column(name, "It is one of data.label_column.")
        flags, is_other = read_flags(cells)
        sheet.refuse(cells, is_other, "is no flag. Give 1 where the label applies, and 0 where it does not.")
        columns.append(flags)
    flags = np.column_stack(columns)
    if (flags == 0).any() or np.isnan(flags).all():
        return ["" if text == "nan" else text for text in from_flags(flags, names)]
    return [BLANK if text == EMPTY_LIST else text for text in from_flags(np.nan_to_num(flags), names)]


class Rows(Samples):
    """Reads the ids, labels, groups, times and weights of samples from their columns."""

    label_form = "cells"

    def __init__(self, sheet: Sheet, data: DataConfig) -> None:
        self.sheet, self.path = sheet, sheet.path
        self.data = data

    def _own_ids(self) -> list[str] | None:
        name = self.sheet.find(self.data.id_column)
        return as_text(self.sheet.cells[name]).tolist() if name else None

    def check_ids(self) -> None:
        if self.data.id_column:
            self.sheet.column(self.data.id_column, "It is data.id_column, and names each prediction. Add it.")

    def labels(self) -> list[str]:
        return self._row_labels

    @cached_property
    def _row_labels(self) -> list[str]:
        if any(map(self.sheet.find, self.data.flag_columns())):
            return _joined_flags(self.sheet, self.data.flag_columns())
        cells = self.sheet.column(label_name(self.sheet, self.data))
        if holds_lists(cells):  # NumPy would abridge a long one.
            cells = pd.Series(as_cells(cells))
        return task_named(self.data.task).reading.cells(as_text(cells).str.normalize("NFC").tolist())

    def typed_labels(self) -> TypedLabels:
        return self._typed(self.labels(), self.sheet.cells.index)

    def _typed(self, labels: list[str], rows: pd.Index) -> TypedLabels:
        decimals = [self.sheet.decimal or self.data.decimal or "."] * len(labels)
        return TypedLabels(labels, self.path, self.label_form, decimals, rows.tolist())

    def groups(self) -> list[str] | None:
        name = self.data.group_column
        return self.sheet.filled(name, "names no group. Fill it in.").tolist() if name else None

    def times(self) -> Array | None:
        name = self.data.time_column
        return read_times(self.sheet, name, self.data.decimal) if name else None

    def weights(self) -> Array | None:
        name = self.sheet.find(self.data.weight_column)
        if name is None:
            return None
        cells = self.sheet.cells[name]
        found = parse_numbers(cells, self.sheet.decimal or self.data.decimal or ".")
        has_usual_unit = found.units == pd.Series(found.units).mode()[0]
        is_weight = np.isfinite(found.values) & (found.values >= 0) & (has_usual_unit | (found.values == 0))
        has_label = np.array([label != "" for label in self._row_labels])
        problem = "is no weight. Give a number above 0, or 0 to leave the row out."
        self.sheet.refuse(cells, has_label & ~is_weight, problem)
        return np.where(has_label, found.values, 0.0)
