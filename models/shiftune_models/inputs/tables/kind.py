"""How tables are read and encoded. Once encoded, they are vectors."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import Column, ModelConfig
from shiftune_models.data.gauges import Gauge, Gauges
from shiftune_models.data.missing_codes import EVERY_COLUMN
from shiftune_models.data.rows import Rows, label_name
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Container, SpecKeys
from shiftune_models.inputs.tables.encoding import encode_rows, fit_columns
from shiftune_models.inputs.tables.review import Review
from shiftune_models.inputs.tables.roles import guess_roles
from shiftune_models.inputs.vectors.kind import Vectors
from shiftune_models.io.sheets import Sheet

if TYPE_CHECKING:
    from onnx import ModelProto

_CHUNK_VALUES = 2_000_000


class TableRows(Rows):
    kind, label_form = "tables", "table"

    def __init__(self, sheet: Sheet, data: DataConfig) -> None:
        self.path, self.sheet, self.data = sheet.path, sheet, data
        self.ids = self._own_ids() or list(map(str, self.positions()))

    def positions(self) -> Sequence[int]:
        assert self.sheet.positions is not None
        return self.sheet.positions[self.sheet.cells.index].tolist()

    def only(self, kept: Array) -> Samples:
        return type(self)(replace(self.sheet, cells=self.sheet.cells[kept]), self.data)

    def natural_shape(self) -> Shape:
        return self.sheet.cells.shape[1:]

    def fingerprint(self, model: ModelConfig) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks(model):
            digest.update(chunk.tobytes())
        return digest.hexdigest()

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        rows = _CHUNK_VALUES // model.input_shape[0]
        for start in range(0, len(self.ids), rows):
            page = replace(self.sheet, cells=self.sheet.cells.iloc[start : start + rows])
            yield encode_rows(page, model.columns, self.data.decimal)


def sheets_of(*every: Samples) -> list[Sheet]:
    return [part.sheet for samples in every for part in samples.parts() if isinstance(part, Rows)]


def _target_sheets(opened: Opened) -> list[Sheet]:
    return sheets_of(opened["target"]) if "target" in opened else []


def guess_table_keys(opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
    sources, every = sheets_of(opened[leading_role(opened)]), sheets_of(*opened.values())
    with_codes = (name for name in data.missing_codes or () if name != EVERY_COLUMN)
    for name in (*data.unread_columns(), *data.category_columns, *data.number_columns, *with_codes):
        next((sheet for sheet in every if sheet.find(name)), sources[0]).column(name, "The spec names it.")
    return guess_roles(sources, _target_sheets(opened), data, drafting)


def columns_of(opened: Opened, data: DataConfig, model: ModelConfig) -> tuple[Column, ...]:
    sheets = sheets_of(opened[leading_role(opened)])
    return fit_columns(sheets, data, label_name(sheets[0], data), model.columns, _target_sheets(opened))


def required_columns(opened: Opened, data: DataConfig, model: ModelConfig) -> tuple[Column, ...]:
    if not (columns := columns_of(opened, data, model)):
        first = sheets_of(opened[leading_role(opened)])[0]
        raise InputError(
            f"{first.path} has no column to learn from besides {label_name(first, data)!r}. Add some. For a "
            "column of text, name it as data.text_column."
        )
    return columns


class Tables(Vectors):
    name = "tables"
    formats = "a .csv, .tsv, .txt, .xlsx, .jsonl or .parquet table"
    reads_pages = True

    def owns(self, model: ModelConfig) -> bool:
        return bool(model.columns)

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        return TableRows(found, data) if isinstance(found, Sheet) else None

    def contents(self, shape: Shape) -> str:
        return "a table of measurements"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        samples.fingerprint(model)  # reads every cell, so that a bad one is refused now
        numbers = sum(column.categories is None for column in model.columns)
        return f"rows, with {numbers} columns of numbers and {len(model.columns) - numbers} of categories"

    def guess_keys(self, opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
        return guess_table_keys(opened, data, drafting)

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        review = None
        for page in pages:
            if not isinstance(page, TableRows):
                raise InputError(f"{page.path} has no columns, and the model reads some. Give a table.")
            review = review or Review(model.columns, page.data.decimal)
            review.look_at(page.sheet)
            yield page
        if review:
            review.finish()

    def from_request(self, given: Any, config: Config) -> Any:
        return pd.DataFrame(given.tolist() if isinstance(given, np.ndarray) else given)

    def example_request(self, config: Config) -> Any:
        row: dict[str, Any] = {config.data.id_column: "example"} if config.data.id_column else {}
        for column in config.model.columns:
            numbers = column.median if column.length == 1 else [column.median] * column.length
            row[column.name] = numbers if column.categories is None else column.categories[0]
        return pd.DataFrame([row])

    def fit_encoding(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        """A model that has columns keeps them, and they are measured again."""
        columns = required_columns(opened, data, model)
        return replace(model, columns=columns, input_shape=(sum(column.width for column in columns),))

    def named_inputs(self, model: ModelConfig) -> dict[str, slice]:
        ends = accumulate(column.width for column in model.columns)
        return {x.name: slice(end - x.width, end) for x, end in zip(model.columns, ends, strict=True)}

    def gauges(self, model: ModelConfig, samples: Array) -> Gauges:
        """A category is its number, and one that training did not have lies far from all."""
        found = {}
        for column, own in zip(model.columns, Tables.named_inputs(self, model).values(), strict=True):
            values, is_number = samples[:, own], column.categories is None
            if not is_number:
                values = np.where(values.any(axis=1), values.argmax(axis=1), -3 * column.width)[:, None]
            found[Gauge(column.name, True, is_number and column.length == 1)] = values
        return found

    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        from shiftune_models.inputs.tables.onnx_columns import read_columns

        return read_columns(exported, model.columns, rows)

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        units = {column.name: column.unit for column in model.columns if column.unit}
        return {"kind": "table", "columns": [column.name for column in model.columns], "units": units}
