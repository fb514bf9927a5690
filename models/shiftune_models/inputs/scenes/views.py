"""Scenes as small images, for whatever compares them or shows them."""

from collections.abc import Iterable

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.indicators import Indicators
from shiftune_models.data.scenes import Scene
from shiftune_models.inputs.base import Views
from shiftune_models.inputs.images.views import ImageViews
from shiftune_models.inputs.scenes.sizes import resized

_SIDE = 96


class SceneViews(Views):
    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        """Return the statistics of light and colour, in which cameras and scanners differ."""
        ours, theirs = (np.array([*map(_statistics, _squares(rows))]) for rows in (source, target))
        both = np.concatenate([ours, theirs])
        centre, spread = both.mean(axis=0), both.std(axis=0) + 1e-6
        return (ours - centre) / spread, (theirs - centre) / spread

    def drift_indicators(self, model: ModelConfig, samples: Array) -> Indicators:
        return ImageViews().drift_indicators(model, _squares(samples))

    def as_image(self, sample: Array) -> Array:
        return _squares([sample])[0]


def thumbnail(sample: Array) -> Array:
    return Scene.of(sample).pixels.transpose(2, 0, 1)


def _squares(rows: Iterable[Array]) -> Array:
    return np.stack([resized(Scene.of(row).pixels, (_SIDE, _SIDE)) for row in rows]).transpose(0, 3, 1, 2)


def _statistics(image: Array) -> Array:
    values = image.astype(np.float32)
    steps = [np.abs(np.diff(values, axis=axis)).mean((1, 2)) for axis in (1, 2)]
    return np.concatenate([*np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95], axis=(1, 2)), *steps])
