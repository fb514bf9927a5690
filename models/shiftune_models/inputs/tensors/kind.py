"""Reading files for a user's own model. Nothing is encoded: a sample stays as it is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.data.samples import ArraySamples, Opened, Samples
from shiftune_models.errors import InputError, listed, warn_once
from shiftune_models.inputs import base
from shiftune_models.inputs.images.folders import ImageFiles
from shiftune_models.inputs.images.kind import IMAGES, ImageMemory
from shiftune_models.inputs.scenes.kind import SCENES
from shiftune_models.inputs.tables.contents import holds_numbers
from shiftune_models.inputs.tables.kind import TableRows
from shiftune_models.inputs.tensors.batches import TEXT, Look, is_image, prepared
from shiftune_models.inputs.text import kind as text
from shiftune_models.inputs.text.choosing import prose_columns
from shiftune_models.inputs.text.samples import TextRows, Texts, encode_texts
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.parts import Numbering

if TYPE_CHECKING:  # a served model does not need onnx
    from onnx import ModelProto

NAME = "tensors"
_CHUNK = 128


class Stored(Samples):
    """The samples of another kind, as they are stored."""

    kind = NAME

    def __init__(self, inner: Samples) -> None:
        self._inner = inner
        self.path = inner.path
        self.ids = inner.ids
        self.columns: tuple[str, ...] = ()  # of a table, once its values have been read

    @property
    def holds_images(self) -> bool:
        inner = self._inner
        return isinstance(inner, ImageFiles) or (
            isinstance(inner, ArraySamples) and is_image(inner.file.x[0])
        )

    def natural_shape(self) -> Shape:
        return self._inner.natural_shape()

    def labels(self) -> list[str]:
        return self._inner.labels()

    def typed_labels(self) -> TypedLabels:
        return self._inner.typed_labels()

    def labels_at(self, path: Path, classes: Sequence[str]) -> dict[str, str] | None:
        return self._inner.labels_at(path, classes)

    def numbering(self) -> Numbering:
        return self._inner.numbering()

    def positions(self) -> Sequence[int]:
        return self._inner.positions()

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        values = self.values(Look.stored_in(model))
        return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))

    def values(self, look: Look | None) -> Array:
        """Return numbers, texts or the paths of images. `look` decides what is read of a table."""
        if isinstance(self._inner, ArraySamples):
            return self._inner.file.x
        if isinstance(self._inner, ImageFiles):
            return np.array(self._inner.files, object)
        if isinstance(self._inner, Texts):
            return np.array(self._inner.texts, object)
        assert isinstance(self._inner, TableRows)
        return self._cells(self._inner.sheet, self._inner.data, look)

    def _cells(self, sheet: Sheet, data: DataConfig, look: Look | None) -> Array:
        decimal = sheet.decimal or data.decimal or "."
        label = sheet.find(data.first_label) or sheet.find("label") or sheet.find("class")
        apart = {label, *map(sheet.find, data.unread_columns())}
        names = [name for name in sheet.cells if name not in apart]
        numbers = [name for name in names if holds_numbers(sheet.cells[name], decimal)]
        words = [name for name in names if name not in numbers]
        if words and not (numbers and (look is None or look.holds_floats)):
            prose = words if len(words) == 1 else prose_columns(sheet, data)
            if len(prose) != 1:
                raise InputError(
                    f"Which of {listed(words)} in {self.path} is the text? Set data.text_column."
                )
            return np.array(TextRows.of(sheet, replace(data, text_column=prose[0])).texts, object)
        self.columns = look.columns if look and look.columns else tuple(numbers)
        if not self.columns:
            raise InputError(f"{self.path} has no column besides its labels. Add the model's inputs.")
        if words:
            warn_once(f"The model is given only the numbers in {self.path}, and not {listed(words)}.")
        found = []
        for name in self.columns:
            cells = sheet.column(name, "The model reads it.")
            found.append(parse_numbers(cells, decimal).values)
            sheet.refuse(cells, ~np.isfinite(found[-1]), "is no number. Your own model gets no gap filled.")
        return np.column_stack(found)


class StoredReader(base.Reader):
    formats = ""  # It reads those of the other kinds, and only where `data.kind` names it.

    def read(self, found: base.Container, data: DataConfig) -> Samples | None:
        if data.kind != NAME:
            return None
        if isinstance(found, ArrayFile):
            return Stored(ArraySamples(found, found.x))
        readers = (SCENES.reader, text.TEXT.reader, IMAGES.reader)
        inner = next(filter(None, (reader.read(found, data) for reader in readers)), None)
        if inner is None and isinstance(found, Sheet):
            inner = TableRows(found, data)
        return Stored(inner) if inner else None

    def contents(self, shape: Shape) -> str:
        return "the inputs of a model of your own"


class Ready(np.ndarray[Any, Any]):
    """These values are already as the model reads them, so they go through no transform."""


class StoredEncoding(base.Encoding):
    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        look = Look.stored_in(model)
        made_up = super().onnx_inputs(exported, model, rows)[1]
        made_up = look.low + made_up * (look.high - look.low) if look.holds_floats else made_up.round()
        return {NAME: made_up}, made_up.view(Ready)


class NoNetworks(base.Networks):
    def default_backbone(self, opened: Opened) -> str:
        raise InputError(f"Only a training function reads `data.kind: {NAME}`. Leave it out.")


class StoredViews(base.Views):
    def drift_indicators(self, model: ModelConfig, samples: Array) -> Indicators:
        """Samples are compared as they are stored, before any transform."""
        if isinstance(samples[0], str):
            encoded = encode_texts(samples.tolist(), np.zeros((len(samples), 0), np.float32))
            return text.TEXT.views.drift_indicators(model, encoded)
        look = Look.stored_in(model)
        values = prepared(samples, look.at_one_size(), None).float().numpy()
        if values.ndim == 4:
            return IMAGES.views.drift_indicators(model, values)
        if look.columns:
            return {Indicator(name, is_column=True): values[:, [n]] for n, name in enumerate(look.columns)}
        return super().drift_indicators(model, values)


class StoredMemory(ImageMemory):
    unsaved = ()  # An array may hold texts.

    def from_memory(self, given: Any, data: DataConfig) -> Any:
        return text.TEXT.memory.from_memory(given, data)

    def from_request(self, given: Any, config: Config) -> Any:
        look = Look.stored_in(config.model)
        if look.columns:
            return pd.DataFrame(given, columns=look.columns if isinstance(given, np.ndarray) else None)
        if not look.holds_floats and np.asarray(given).dtype.kind not in "buif":
            return text.TEXT.memory.from_request(given, config)
        return super().from_request(given, config)

    def example_request(self, config: Config) -> Any:
        look = Look.stored_in(config.model)
        if look.dtype == TEXT or len(look.keys) > 1:
            return pd.DataFrame({(*config.data.text_columns(), "text")[0]: ["An example of a text."]})
        zeros = np.zeros((1, *look.at_one_size().shape), np.float32)
        return pd.DataFrame(zeros, columns=look.columns) if look.columns else zeros


TENSORS = base.InputKind(NAME, StoredReader(), StoredEncoding(), NoNetworks(), StoredViews(), StoredMemory())
