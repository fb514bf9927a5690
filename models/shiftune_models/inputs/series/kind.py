"""How series are read, encoded, learnt from and shown."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import ArrayColumn, ModelConfig
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.data.missing_codes import EVERY_COLUMN
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.base import Container, InputKind, Memory, Networks, Reader, SpecKeys, Views
from shiftune_models.inputs.series.arrays import SeriesArray, holds_series
from shiftune_models.inputs.series.augmentation import AUGMENTATIONS
from shiftune_models.inputs.series.kernels import RandomKernels, kernel_descriptors
from shiftune_models.inputs.series.networks import CONV1D
from shiftune_models.inputs.series.roles import guess_series_keys
from shiftune_models.inputs.series.windows import TableWindows
from shiftune_models.inputs.tables.contents import sheets_of
from shiftune_models.inputs.tables.kind import required_columns
from shiftune_models.inputs.vectors.arrays import ArrayEncoding
from shiftune_models.inputs.vectors.columns import fit_array_columns
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.cells import holds_lists
from shiftune_models.io.sheets import frame_sheet
from shiftune_models.nets.backbone import Backbone

_WIDTH, _HEIGHT = 96, 64  # of a picture
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555")


class SeriesReader(Reader):
    formats = "an array of N x channels x time, or a table with data.window"

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        if isinstance(found, Path) or not (data.window or data.kind == "series"):
            return None
        if isinstance(found, ArrayFile):
            return SeriesArray(found)
        if not data.window:
            cure = "To cut it into series, set data.window to the rows of one."
            raise InputError(f"{found.path} is a table. {cure}")
        return TableWindows(found, data)

    def takes_over(self, opened: Opened, data: DataConfig) -> SpecKeys:
        if data.kind or data.window or not holds_series(opened[leading_role(opened)].parts()[0]):
            return {}
        return {"kind": ("series", "N x channels x time; for grey images, give `images`")}

    def guess_keys(self, opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
        sheets = sheets_of(opened)
        if data.window and not sheets.sources:
            cure = "Leave out data.window, and set data.kind: series."
            raise InputError(f"{opened[leading_role(opened)].path} holds windows already. {cure}")
        return guess_series_keys(sheets, data, drafting) if sheets.sources else {}

    def contents(self, shape: Shape) -> str:
        return "series"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        names = f" ({listed([column.name for column in model.columns])})" if model.columns else ""
        return f"windows of {model.input_shape[0]:,} channels{names} and {model.input_shape[1]:,} steps"

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        for page in pages:
            next(page.chunks(model))  # refuses another shape
            yield page
            if isinstance(page, TableWindows | SeriesArray):
                page.warn_of_repairs(model)


class SeriesEncoding(ArrayEncoding):
    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        leading = opened[leading_role(opened)]
        sheets = sheets_of(opened)
        if sheets.sources:
            columns = required_columns(sheets, data, model)
            words = [column.name for column in columns if column.categories is not None]
            if words:
                raise InputError(
                    f"A series' channels are numbers, and {listed(words)} in {leading.path} are not. Name "
                    "one as data.group_column or data.time_column, or list it in data.ignore_columns."
                )
            shape = sum(column.length for column in columns), leading.natural_shape()[1]
            model = replace(model, columns=columns, input_shape=shape)
            channels = _table_channels(leading, model, data)
        else:
            source, target = (_windows_of(own, model) for own in (leading, opened.get("target")))
            channels = fit_array_columns(source, target, data, model.array_columns)
        model = replace(model, array_columns=channels)
        list(SeriesReader().review(leading.parts(), model))
        return _nearest_thinning(model, [part for own in opened.values() for part in own.parts()])

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        return super().onnx_preprocessing(model) | {"channels": [x.name for x in model.columns]}


def _windows_of(samples: Samples | None, model: ModelConfig) -> list[Array]:
    """Return its arrays of the model's shape. Any other is refused when it is read."""
    parts = [part for part in samples.parts() if isinstance(part, SeriesArray)] if samples else []
    return [part.windows for part in parts if part.natural_shape()[0] == model.input_shape[0]]


def _table_channels(samples: Samples, model: ModelConfig, data: DataConfig) -> tuple[ArrayColumn, ...]:
    """Describe a long table's channels as an array's, since the model also takes windows in arrays."""
    readings = np.concatenate([x.readings(model) for x in samples.parts() if isinstance(x, TableWindows)])
    codes = [column.missing for column in model.columns for _ in range(column.length)]
    without_codes = replace(data, missing_codes={EVERY_COLUMN: []})  # they are gaps already
    fitted = (fit_array_columns([own[:, None]], [], without_codes)[0] for own in readings.T)
    return tuple(replace(own, missing=missing) for own, missing in zip(fitted, codes, strict=True))


def _nearest_thinning(model: ModelConfig, parts: list[Samples]) -> ModelConfig:
    """Thin the faster inputs as the slower device did: with a low-pass filter, or by skipping readings."""
    fast = [x for x in parts if isinstance(x, TableWindows) and any(own.ratio < 1 for own in x.stretches)]
    slow = [part for part in parts if part not in fast]
    if not fast or not slow:
        return model
    wanted = _spectra(slow, model)
    skipping = replace(model, keeps_aliases=True)
    return max(model, skipping, key=lambda own: np.sum(_spectra(fast, own) * wanted))


def _spectra(parts: Iterable[Samples], model: ModelConfig) -> Array:
    """Return each channel's amplitude at each frequency, as a vector of length 1."""
    from scipy.signal import periodogram  # slow to import

    power = sum(periodogram(x, window="hann")[1].sum(0) for part in parts for x in part.chunks(model))
    return np.sqrt(power / np.maximum(np.sum(power, axis=1, keepdims=True), 1e-30))


class SeriesNetworks(Networks):
    backbones: ClassVar[Mapping[str, Backbone]] = {"conv1d": CONV1D}
    suits_simple_learners = True

    def extractor(self, model: ModelConfig) -> RandomKernels:
        return RandomKernels(model.input_shape)


class SeriesViews(Views):
    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        return kernel_descriptors(source, target)

    def drift_indicators(self, model: ModelConfig, samples: Array) -> Indicators:
        """Return each channel's level, spread and roughness, and for a model that fills gaps, their share."""
        parts = [samples.mean(2), samples.std(2), np.abs(np.diff(samples)).mean(2)]
        if model.array_columns and samples.shape[2] > 2:  # a filled gap lies on a line with its neighbours
            rounding = 4 * np.spacing(np.abs(samples).max(2, keepdims=True))
            parts.append((np.abs(np.diff(samples, 2)) <= rounding).mean(2, dtype=np.float32))
        values = np.stack(parts, axis=2)
        channels = {name: values[:, place] for name, place in self.column_places(model).items()}
        return {Indicator(name, True, False): own.reshape(len(own), -1) for name, own in channels.items()}

    def column_places(self, model: ModelConfig) -> dict[str, slice]:
        lengths = {column.name: column.length for column in model.columns}
        lengths = lengths or {f"channel {n}": 1 for n in range(model.input_shape[0])}
        ends = accumulate(lengths.values())
        return {name: slice(end - lengths[name], end) for name, end in zip(lengths, ends, strict=True)}

    def as_image(self, sample: Array) -> Array:
        """Draw a line for each of the first channels, on one scale."""
        shown = sample[: len(_COLOURS)].astype(np.float64)
        across = np.linspace(0, _WIDTH - 1, shown.shape[1])
        heights = (shown.max() - shown) / (np.ptp(shown) or 1) * (_HEIGHT - 1)
        picture = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        for line, colour in zip(heights, _COLOURS, strict=False):
            ImageDraw.Draw(picture).line(np.column_stack([across, line]).ravel().tolist(), colour)
        return np.asarray(picture).transpose(2, 0, 1)


class SeriesMemory(Memory):
    unsaved = (np.ndarray,)

    def from_request(self, given: Any, config: Config) -> Any:
        if not isinstance(given, dict | pd.DataFrame) and not isinstance(next(iter(given), None), dict):
            return given
        frame = pd.DataFrame(given.tolist() if isinstance(given, np.ndarray) else given)
        lists = [name for name, cells in frame.items() if holds_lists(cells)]
        if lists and config.model.columns:  # a window a row, and a channel a column
            sheet = frame_sheet(frame, Path("The request"))
            return np.array([sheet.column(x.name).tolist() for x in config.model.columns]).swapaxes(0, 1)
        return np.array(frame[lists].to_numpy().tolist()) if lists else frame


def _covering_rows(table: Any, config: Config) -> tuple[Samples, Array] | None:
    if not config.data.window:
        return None
    windows = TableWindows(frame_sheet(table, Path("X")), config.data, covers_all=True)
    windows.warn_of_repairs(config.model)
    return windows, windows.window_of_each_row()


SERIES = InputKind(
    "series",
    SeriesReader(),
    SeriesEncoding(),
    SeriesNetworks(),
    SeriesViews(),
    SeriesMemory(),
    AUGMENTATIONS,
    thumbnail=SeriesViews().as_image,
    covering_rows=_covering_rows,
)
