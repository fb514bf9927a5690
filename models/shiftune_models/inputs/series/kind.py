"""How series are read, learnt from and shown."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw
from torch import nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import ArrayColumn, ModelConfig
from shiftune_models.configuration.recipe import recipe_with
from shiftune_models.configuration.settings import Choice, Setting
from shiftune_models.data.gauges import Gauge, Gauges
from shiftune_models.data.missing_codes import EVERY_COLUMN
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.base import Container, SpecKeys, with_keys
from shiftune_models.inputs.series.arrays import SeriesArray, holds_series
from shiftune_models.inputs.series.augmentation import AUGMENTATIONS, MILDER
from shiftune_models.inputs.series.kernels import RandomKernels
from shiftune_models.inputs.series.networks import SeriesRecipe, conv1d
from shiftune_models.inputs.series.roles import guess_order, guess_rate, without_words
from shiftune_models.inputs.series.windows import RowWindows, TableWindows
from shiftune_models.inputs.tables.kind import guess_table_keys, required_columns, sheets_of
from shiftune_models.inputs.tables.roles import guess_label
from shiftune_models.inputs.vectors.arrays import ArrayKind
from shiftune_models.inputs.vectors.columns import (
    fit_array_columns,
)
from shiftune_models.inputs.vectors.kind import Vectors
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.cells import holds_lists
from shiftune_models.io.sheets import Sheet, frame_sheet
from shiftune_models.nets.backbone import ADAMW, NOT_SEARCHED, Backbone
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.tasks.strata import balanced_mean, round_robin

_PROBED_ROWS, _FEWEST_PROBED, _MOST_LOST = 600, 40, 0.1
_PICTURE, _SHOWN_CHANNELS = (96, 64), 6
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555")
_RECIPE = {
    **ADAMW,
    **recipe_with(input_norm=NOT_SEARCHED, dropout={"default": 0.2}, batch_norm=NOT_SEARCHED),
    "augmentation": Setting("jitter", Choice(("none", *AUGMENTATIONS)), Choice(AUGMENTATIONS)),
}


class Series(ArrayKind):
    name = "series"
    formats = "an array of N x channels x time, or a table with data.window"
    backbones: ClassVar[Mapping[str, Backbone]] = {
        "conv1d": Backbone(conv1d, 300, 32, recipe=_RECIPE, settings=SeriesRecipe)
    }
    augmentations, milder = AUGMENTATIONS, MILDER
    is_flat = has_thumbnails = True

    def owns(self, model: ModelConfig) -> bool:
        return len(model.input_shape) == 2

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        if not data.window and data.kind != self.name:
            return None
        if isinstance(found, Sheet) and not data.window:
            raise InputError(
                f"{found.path} is a table. To cut it into series, set data.window to the rows of one."
            )
        if isinstance(found, ArrayFile):
            return SeriesArray(found)
        return TableWindows(found, data) if isinstance(found, Sheet) else None

    def takes_over(self, opened: Opened, data: DataConfig) -> SpecKeys:
        if data.kind or data.window or not holds_series(opened[leading_role(opened)].parts()[0]):
            return {}
        return {"kind": (self.name, "N x channels x time; for grey images, give `images`")}

    def guess_keys(self, opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
        leading = opened[leading_role(opened)]
        if sheets_of(leading):
            others = {role: sheets_of(own) for role, own in opened.items() if own is not leading}
            sheets = [*sheets_of(leading), *(sheet for own in others.values() for sheet in own)]
            label = guess_label(sheets_of(leading), others.get("target", []), data)
            keys = guess_order(sheets, label, data)
            keys |= guess_table_keys(opened, with_keys(data, keys), drafting)
            keys |= without_words(sheets[0], with_keys(data, keys))
            return keys | guess_rate(sheets, with_keys(data, keys))
        if data.window:
            raise InputError(
                f"{leading.path} holds windows already. Leave out data.window, and set data.kind: series."
            )
        return {}

    def contents(self, shape: Shape) -> str:
        return "series"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        names = f" ({listed([column.name for column in model.columns])})" * bool(model.columns)
        return f"windows of {model.input_shape[0]:,} channels{names} and {model.input_shape[1]:,} steps"

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        for page in pages:
            next(page.chunks(model))  # refuses another shape
            yield page
            if isinstance(page, TableWindows | SeriesArray):
                page.say_repairs(model)

    def from_request(self, given: Any, config: Config) -> Any:
        if not isinstance(given, dict | pd.DataFrame) and not isinstance(next(iter(given), None), dict):
            return given
        frame = pd.DataFrame(given.tolist() if isinstance(given, np.ndarray) else given)
        lists = [name for name, cells in frame.items() if holds_lists(cells)]
        if lists and config.model.columns:  # a window a row, and a channel a column
            sheet = frame_sheet(frame, Path("The request"))
            return np.array([sheet.column(x.name).tolist() for x in config.model.columns]).swapaxes(0, 1)
        return np.array(frame[lists].to_numpy().tolist()) if lists else frame

    def fit_encoding(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        leading = opened[leading_role(opened)]
        if sheets_of(leading):
            columns = required_columns(opened, data, model)
            if words := [column.name for column in columns if column.categories is not None]:
                raise InputError(
                    f"A series' channels are numbers, and {listed(words)} in {leading.path} are not. Name "
                    "one as data.group_column or data.time_column, or list it in data.ignore_columns."
                )
            shape = sum(column.length for column in columns), leading.natural_shape()[1]
            model = replace(model, columns=columns, input_shape=shape)
            channels = _channels_of(leading, model, data)
        else:
            source, target = (_windows_of(own, model) for own in (leading, opened.get("target")))
            channels = fit_array_columns(source, target, data, model.array_columns)
        model = replace(model, array_columns=channels)
        list(self.review(leading.parts(), model))
        return _nearest_thinning(model, [part for own in opened.values() for part in own.parts()])

    def extractor(self, model: ModelConfig) -> RandomKernels:
        return RandomKernels(model.input_shape)

    def harm_test(self, samples: Array, strata: Array) -> Callable[[str], bool]:
        """By a linear probe that learns from half of each stratum, and is tried on the rest as they are."""
        from sklearn.linear_model import RidgeClassifier  # slow to import

        rows = round_robin(strata)[:_PROBED_ROWS]
        rows = rows[np.argsort(strata[rows], kind="stable")]
        fitted, tried = rows[::2], rows[1::2]
        if len(rows) < _FEWEST_PROBED or len(np.unique(strata[fitted])) < 2:
            return lambda name: False

        def accuracy(windows: Array) -> float:
            ours, theirs = self.descriptors(windows, samples[tried])
            guesses = RidgeClassifier(0.1).fit(ours, strata[fitted]).predict(theirs)
            return balanced_mean(guesses == strata[tried], strata[tried])

        def is_harmful(name: str) -> bool:
            with RandomStream(0, torch.device("cpu")).active():
                return (
                    accuracy(AUGMENTATIONS[name](torch.tensor(samples[fitted])).numpy()) < plain - _MOST_LOST
                )

        plain = accuracy(samples[fitted])
        return is_harmful

    def autoencoder(self, shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
        source, target, decoder = Vectors().autoencoder((math.prod(shape),), width)
        flat = (nn.Sequential(nn.Flatten(), each) for each in (source, target))
        return next(flat), next(flat), nn.Sequential(decoder, nn.Unflatten(1, shape))

    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        from sklearn.preprocessing import StandardScaler, normalize  # slow to import

        kernels = RandomKernels(source.shape[1:])
        kernels.fit(target)
        scaler = StandardScaler().fit(theirs := kernels.extract(target))
        scaler.scale_ += 1e-3
        return normalize(scaler.transform(kernels.extract(source))), normalize(scaler.transform(theirs))

    def covering_rows(self, table: Any, config: Config) -> tuple[Samples, Array] | None:
        """A row gets its window's class, or the value of the window that ends on it."""
        if not config.data.window:
            return None
        data = replace(config.data, stride=1) if config.data.task == "regression" else config.data
        windows = RowWindows(frame_sheet(table, Path("X")), data)
        windows.say_repairs(config.model)
        return windows, windows.window_of_each_row()

    def gauges(self, model: ModelConfig, samples: Array) -> Gauges:
        """Each channel's level, spread and roughness, and for a model that fills gaps, their share."""
        parts = [samples.mean(2), samples.std(2), np.abs(np.diff(samples)).mean(2)]
        if model.array_columns and samples.shape[2] > 2:  # a filled gap lies on a line with its neighbours
            rounding = 4 * np.spacing(np.abs(samples).max(2, keepdims=True))
            parts.append((np.abs(np.diff(samples, 2)) <= rounding).mean(2, dtype=np.float32))
        values = np.stack(parts, axis=2)
        names = [column.name for column in model.columns for _ in range(column.length)]
        names = names or [f"channel {n}" for n in range(samples.shape[1])]
        return {
            Gauge(name, True, False): values[:, np.equal(names, name)].reshape(len(values), -1)
            for name in dict.fromkeys(names)
        }

    def as_image(self, sample: Array) -> Array:
        """A line for each of its first channels, on one scale."""
        (width, height), shown = _PICTURE, sample[:_SHOWN_CHANNELS].astype(np.float64)
        heights = (shown.max() - shown) / (np.ptp(shown) or 1) * (height - 1)
        picture = Image.new("RGB", _PICTURE, "white")
        for line, colour in zip(heights, _COLOURS, strict=False):
            ImageDraw.Draw(picture).line(
                np.column_stack([np.linspace(0, width - 1, len(line)), line]).ravel().tolist(), colour
            )
        return np.asarray(picture).transpose(2, 0, 1)

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        return super().onnx_preprocessing(model) | {"channels": [x.name for x in model.columns]}


def _nearest_thinning(model: ModelConfig, parts: list[Samples]) -> ModelConfig:
    """Thin the faster inputs as the slower device did: with a low-pass filter, or by skipping readings."""
    fast = [part for part in parts if isinstance(part, TableWindows) and part.is_thinned()]
    slow = [part for part in parts if part not in fast]
    if not fast or not slow:
        return model
    wanted, skipping = _spectra(slow, model), replace(model, keeps_aliases=True)
    return max(model, skipping, key=lambda own: np.sum(_spectra(fast, own) * wanted))


def _spectra(parts: Iterable[Samples], model: ModelConfig) -> Array:
    """Return each channel's amplitude at each frequency, as a vector of length 1."""
    from scipy.signal import periodogram  # slow to import

    power = sum(periodogram(x, window="hann")[1].sum(0) for part in parts for x in part.chunks(model))
    return np.sqrt(power / np.maximum(np.sum(power, axis=1, keepdims=True), 1e-30))


def _windows_of(samples: Samples | None, model: ModelConfig) -> list[Array]:
    """Return its arrays of the model's shape. Any other is refused when it is read."""
    parts = [part for part in samples.parts() if isinstance(part, SeriesArray)] if samples else []
    return [part.windows for part in parts if part.natural_shape()[0] == model.input_shape[0]]


def _channels_of(samples: Samples, model: ModelConfig, data: DataConfig) -> tuple[ArrayColumn, ...]:
    """Describe a long table's channels as an array's, since the model also takes windows in arrays."""
    readings = np.concatenate([x.readings(model) for x in samples.parts() if isinstance(x, TableWindows)])
    codes = [column.missing for column in model.columns for _ in range(column.length)]
    without_codes = replace(data, missing_codes={EVERY_COLUMN: []})  # they are gaps already
    fitted = (fit_array_columns([own[:, None]], [], without_codes)[0] for own in readings.T)
    return tuple(replace(own, missing=missing) for own, missing in zip(fitted, codes, strict=True))
