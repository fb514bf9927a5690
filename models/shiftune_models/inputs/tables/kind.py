"""How tables are read and encoded. Once encoded, they are vectors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import Column, ModelConfig
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.data.rows import Rows, label_name
from shiftune_models.data.samples import Opened, Samples
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Container, Encoding, InputKind, Memory, Reader, SpecKeys
from shiftune_models.inputs.tables.contents import Sheets, sheets_of
from shiftune_models.inputs.tables.encoding import encode_rows, fit_columns
from shiftune_models.inputs.tables.review import review_columns
from shiftune_models.inputs.tables.roles import Roles, guess_roles
from shiftune_models.inputs.tables.values import encoded_places
from shiftune_models.inputs.vectors.kind import VectorNetworks, VectorViews
from shiftune_models.io.sheets import Sheet

if TYPE_CHECKING:  # a served model does not need onnx
    from onnx import ModelProto

_CHUNK_VALUES = 2_000_000


class TableRows(Rows):
    kind = "tables"
    label_form = "table"

    def __init__(self, sheet: Sheet, data: DataConfig) -> None:
        super().__init__(sheet, data)
        self.ids = self._own_ids() or list(map(str, self.positions()))

    def positions(self) -> Sequence[int]:
        return self.sheet.row_positions

    def only(self, kept: Array) -> Samples:
        return type(self)(replace(self.sheet, cells=self.sheet.cells[kept]), self.data)

    def natural_shape(self) -> Shape:
        return self.sheet.cells.shape[1:]

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        rows = _CHUNK_VALUES // model.input_shape[0]
        for start in range(0, len(self.ids), rows):
            yield encode_rows(self.sheet.part(slice(start, start + rows)), model.columns, self.data.decimal)


class TableReader(Reader):
    formats = "a .csv, .tsv, .txt, .xlsx, .jsonl or .parquet table"
    reads_pages = True

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        return TableRows(found, data) if isinstance(found, Sheet) else None

    def contents(self, shape: Shape) -> str:
        return "a table of measurements"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        samples.fingerprint(model)  # reads every cell, so that a bad one is refused now
        numbers = sum(column.categories is None for column in model.columns)
        return f"rows, with {numbers} columns of numbers and {len(model.columns) - numbers} of categories"

    def guess_keys(self, opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
        sheets = sheets_of(opened)
        return guess_roles(Roles(sheets, data), drafting) if sheets.sources else {}

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        return review_columns(pages, model.columns) if model.columns else iter(pages)


def required_columns(sheets: Sheets, data: DataConfig, model: ModelConfig) -> tuple[Column, ...]:
    """Measure the model's columns again, or find them if it has none."""
    columns = fit_columns(sheets, data, model.columns)
    if not columns:
        first = sheets.sources[0]
        raise InputError(
            f"{first.path} has no column to learn from besides {label_name(first, data)!r}. Add some. For a "
            "column of text, name it as data.text_column."
        )
    return columns


class TableEncoding(Encoding):
    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        columns = required_columns(sheets_of(opened), data, model)
        return replace(model, columns=columns, input_shape=(sum(column.width for column in columns),))

    def named_inputs(self, model: ModelConfig) -> dict[str, slice]:
        return encoded_places(model.columns)

    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        from shiftune_models.inputs.tables.onnx_columns import read_columns

        return read_columns(exported, model.columns, rows)

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        units = {column.name: column.unit for column in model.columns if column.unit}
        return {"kind": "table", "columns": [column.name for column in model.columns], "units": units}


class TableViews(VectorViews):
    def column_places(self, model: ModelConfig) -> dict[str, slice]:
        return encoded_places(model.columns)

    def drift_indicators(self, model: ModelConfig, samples: Array) -> Indicators:
        """Return each column's values. A category is its number, and an unseen one lies far from all."""
        found = {}
        for column, place in zip(model.columns, encoded_places(model.columns).values(), strict=True):
            values = samples[:, place]
            if column.categories is not None:
                values = np.where(values.any(axis=1), values.argmax(axis=1), -3 * column.width)[:, None]
            found[Indicator(column.name, True, column.categories is None and column.length == 1)] = values
        return found


class TableMemory(Memory):
    unsaved = (pd.DataFrame,)

    def from_request(self, given: Any, config: Config) -> Any:
        return pd.DataFrame(given.tolist() if isinstance(given, np.ndarray) else given)

    def example_request(self, config: Config) -> Any:
        row: dict[str, Any] = {config.data.id_column: "example"} if config.data.id_column else {}
        for column in config.model.columns:
            numbers = column.median if column.length == 1 else [column.median] * column.length
            row[column.name] = numbers if column.categories is None else column.categories[0]
        return pd.DataFrame([row])


TABLES = InputKind("tables", TableReader(), TableEncoding(), VectorNetworks(), TableViews(), TableMemory())
