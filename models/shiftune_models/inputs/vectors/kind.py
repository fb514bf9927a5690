"""How vectors are read, learnt from and shown."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from torch import nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe, recipe_with
from shiftune_models.data.samples import ArraySamples, Samples
from shiftune_models.inputs.base import Container, InputKind
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.nets.backbone import (
    FEATURE_WIDTH,
    NO_AUGMENTATION,
    NOT_SEARCHED,
    Backbone,
    Stages,
    dense,
)

_DECODER_WIDTH = 256
# On tables, AdamW gave networks that score higher and are less often right.
_FOR_COLUMNS = recipe_with(optimizer={"default": "sgd"}, lr_schedule={"default": "inverse"})


class VectorArray(ArraySamples):
    kind = "vectors"


def mlp(shape: Shape, recipe: Recipe) -> Stages:
    hidden = dense(shape[0], FEATURE_WIDTH, recipe)
    return Stages({"hidden": hidden, "features": dense(FEATURE_WIDTH, FEATURE_WIDTH, recipe)})


def dense_encoder(values: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(values, width), nn.BatchNorm1d(width), nn.ReLU())


class Vectors(InputKind):
    name = "vectors"
    formats = "an .npz or .npy of N x features"
    is_flat = holds_causes = True
    backbones: ClassVar[Mapping[str, Backbone]] = {
        "mlp": Backbone(
            mlp,
            1000,
            recipe=recipe_with(augmentation=NO_AUGMENTATION, input_norm=NOT_SEARCHED),
            tuned=_FOR_COLUMNS,
        )
    }

    def owns(self, model: ModelConfig) -> bool:
        return len(model.input_shape) == 1

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        if isinstance(found, ArrayFile) and found.x.ndim == 2:
            return VectorArray(found, found.floats(found.x))
        return None

    def contents(self, shape: Shape) -> str:
        return f"vectors of {shape[0]:,} values"

    def autoencoder(self, shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
        source, target = (dense_encoder(shape[0], width) for _ in range(2))
        layers = nn.Linear(width, _DECODER_WIDTH), nn.ReLU(), nn.Linear(_DECODER_WIDTH, shape[0])
        return source, target, nn.Sequential(*layers)

    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        from sklearn.preprocessing import StandardScaler  # slow to import

        scaler = StandardScaler().fit(target)  # columns may be in any unit
        return scaler.transform(source), scaler.transform(target)

    def as_image(self, sample: Array) -> Array:
        """Folded into a square."""
        side = math.ceil(len(sample) ** 0.5)
        return np.pad(sample, (0, side**2 - len(sample)), "maximum").reshape(1, side, side)
