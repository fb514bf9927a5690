"""Samples that are the rows of a sheet."""

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.samples import Samples
from shiftune_models.io.cells import as_text, is_empty
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.times import read_times
from shiftune_models.io.unbuilt import MULTI_LABEL
from shiftune_models.tasks.base import TypedLabels

ROW_COLUMN = "shiftune_row"  # the ids of files that were given in memory

_LIST_OF_LABELS = r"\['.*' *,? *'.*'\]|\[[0-9]+(?:[, ]+[0-9]+)+\]|[0-9]+(?:[;|] ?[0-9]+)+"


def label_name(sheet: Sheet, data: DataConfig) -> str:
    name = data.label_column or sheet.find("label") or sheet.find("class") or "label"
    return str(sheet.column(name, "Name the column of labels as data.label_column.").name)


def _is_whole(text: str) -> bool:
    """As before a decimal comma."""
    return text.lstrip("-+").isdecimal()


class Rows(Samples):
    """What the columns that are not inputs say of each sample."""

    sheet: Sheet
    data: DataConfig
    label_form = "cells"

    def _own_ids(self) -> list[str] | None:
        name = self.sheet.find(self.data.id_column)
        return as_text(self.sheet.cells[name]).tolist() if name else None

    def check_ids(self) -> None:
        if self.data.id_column:
            self.sheet.column(self.data.id_column, "It is data.id_column, and names each prediction. Add it.")

    def labels(self) -> list[str]:
        text = as_text(self.sheet.column(label_name(self.sheet, self.data)))
        names = pd.Series(text.unique(), dtype="string")
        known, parts = set(names), names.str.split(r"\s*[,;|]\s*", regex=True)
        joined = parts.map(lambda each: len(each) > 1 and known.issuperset(each) and not _is_whole(each[0]))
        several = names[joined.to_numpy(bool) | names.str.fullmatch(_LIST_OF_LABELS).to_numpy(bool)]
        self.sheet.refuse(text, text.isin(several), f"holds multiple labels. {MULTI_LABEL}")
        return text.str.normalize("NFC").tolist()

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
        has_label = ~is_empty(self.sheet.column(label_name(self.sheet, self.data))).to_numpy(bool)
        problem = "is no weight. Give a number above 0, or 0 to leave the row out."
        self.sheet.refuse(cells, has_label & ~is_weight, problem)
        return np.where(has_label, found.values, 0.0)
