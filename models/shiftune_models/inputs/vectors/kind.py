"""How vectors are read, learnt from and shown."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import recipe_with
from shiftune_models.data.missing_codes import EVERY_COLUMN, say_codes
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Container, InputKind, Memory, Networks, Reader, Views
from shiftune_models.inputs.vectors.arrays import ArrayEncoding, EncodedArray
from shiftune_models.inputs.vectors.columns import array_gaps, encode_array, fit_array_columns
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.nets.backbone import NO_AUGMENTATION, NOT_SEARCHED, Backbone, ShortSearch, perceptron

_REVIEWED_ROWS, _FEWEST_ROWS = 2000, 20
# On tables, AdamW gave networks that score higher and are less often right.
_TUNED = recipe_with(optimizer={"default": "sgd"}, lr_schedule={"default": "inverse"})
_RECIPE = recipe_with(augmentation=NO_AUGMENTATION, input_norm=NOT_SEARCHED)
_LAYERS = ("hidden", "features")
_MLP = Backbone(perceptron(*_LAYERS), 1000, recipe=_RECIPE, tuned=_TUNED, dense_layers=_LAYERS)
_SMALL_ROWS, _SMALL_VALUES = 3000, 300_000  # of a source


class VectorArray(EncodedArray):
    kind = "vectors"

    def __init__(self, file: ArrayFile) -> None:
        super().__init__(file, file.x)
        # A gap is filled, unless its whole column or row is empty.
        gaps = np.isnan(file.x)
        is_empty = gaps.all(axis=1, keepdims=True) | (gaps.all(axis=0) & (len(gaps) >= _FEWEST_ROWS))
        self._refuse(~np.isinf(file.x) & ~is_empty, "a gap (NaN) or infinity")

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        start = 0
        for chunk in super().chunks(model):
            encoded = encode_array(chunk, model.array_columns)
            self._refuse(
                np.isfinite(encoded), "a gap, or a value far off the scale of the training data", start
            )
            start += len(chunk)
            yield encoded

    def say_codes(self, model: ModelConfig) -> None:
        glance = self.file.x[:: 1 + len(self.ids) // _REVIEWED_ROWS]
        gaps = array_gaps(glance, model.array_columns)
        say_codes(self.path, {str(n): glance[gaps[:, n], n] for n in np.flatnonzero(gaps.any(0))})

    def _refuse(self, is_right: Array, problem: str, start: int = 0) -> None:
        if not is_right.all():
            row = start + is_right.all(axis=1).argmin()
            raise InputError(f"`x` in {self.path} has {problem} in row {row}. Fill in or remove it.")


def _arrays_of(samples: Samples | None) -> list[VectorArray]:
    return [part for part in samples.parts() if isinstance(part, VectorArray)] if samples else []


class VectorReader(Reader):
    formats = "an .npz or .npy of N x features"

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        return VectorArray(found) if isinstance(found, ArrayFile) and found.x.ndim == 2 else None

    def contents(self, shape: Shape) -> str:
        return f"vectors of {shape[0]:,} values"

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        for page in pages:
            for part in _arrays_of(page):
                part.say_codes(model)
            yield page


class VectorEncoding(ArrayEncoding):
    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        sources = _arrays_of(opened[leading_role(opened)])
        width = sources[0].natural_shape()[0]
        for name in (data.missing_codes or {}).keys() - {EVERY_COLUMN, "label"}:
            if not (name.isdecimal() and int(name) < width):
                raise InputError(
                    f"data.missing_codes names {name!r}, but the columns of {sources[0].path} are 0 to "
                    f"{width - 1}, and `label`."
                )
        ours, theirs = ([x.file.x for x in parts] for parts in (sources, _arrays_of(opened.get("target"))))
        model = replace(model, array_columns=fit_array_columns(ours, theirs, data, model.array_columns))
        for part in sources:
            part.say_codes(model)
        return model


class VectorNetworks(Networks):
    backbones: ClassVar[Mapping[str, Backbone]] = {"mlp": _MLP}
    suits_simple_learners = True

    def built_in(self, model: ModelConfig) -> Backbone:
        """Networks count as one member of the ensemble, but on small data would take most of the time."""
        most_rows = min(_SMALL_ROWS, _SMALL_VALUES / model.trained_shape[0])
        short = ShortSearch(400, 24, {"discriminator_width": 64}, most_rows, is_light=True)
        return replace(super().built_in(model), short_search=short)


class VectorViews(Views):
    are_measurements = True

    def column_places(self, model: ModelConfig) -> dict[str, slice]:
        return {str(n): slice(n, n + 1) for n in range(model.input_shape[0])}


class VectorMemory(Memory):
    unsaved = (np.ndarray,)


VECTORS = InputKind(
    "vectors", VectorReader(), VectorEncoding(), VectorNetworks(), VectorViews(), VectorMemory()
)
