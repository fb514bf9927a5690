"""What makes two images neighbours where no pretrained network says, and how a camera or its light drifts."""

import numpy as np
import torch
from torch.nn import functional

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.batches import to_float
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.inputs.base import Views, centred_directions

_EDGE_SIDE, _CHUNK = 32, 128
_LAYOUT = 6  # cells a side


class ImageViews(Views):
    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        return centred_directions(edges(source), edges(target))

    def drift_indicators(self, model: ModelConfig, samples: Array) -> Indicators:
        images = to_float(torch.tensor(samples))
        grey = images.mean(1)
        colours = images.mean((2, 3))
        steps = sum(torch.diff(grey, dim=axis).abs().sum((1, 2)) for axis in (1, 2)) / grey[0].numel()
        found = {
            Indicator("brightness"): grey.mean((1, 2)),
            Indicator("contrast"): grey.std((1, 2), correction=0),
            Indicator("fine detail"): steps,
            Indicator("colour", is_ordered=False): colours - colours[:, :1],
            Indicator("layout", is_ordered=False): functional.adaptive_avg_pool2d(grey, _LAYOUT),
        }
        # Rounded, since a sum's last digits depend on its batch, and grey images must have no colour at all.
        return {key: np.asarray(values).reshape(len(samples), -1).round(5) for key, values in found.items()}

    def as_image(self, sample: Array) -> Array:
        return sample


def edges(images: Array) -> Array:
    """Return the strength and direction of each place's edges, whatever their colour and contrast."""
    return np.concatenate([_edges(images[start : start + _CHUNK]) for start in range(0, len(images), _CHUNK)])


def _edges(images: Array) -> Array:
    from scipy.ndimage import gaussian_filter  # slow to import
    from sklearn.preprocessing import normalize

    side = min(max(images.shape[-1], 2), _EDGE_SIDE)
    small = functional.adaptive_avg_pool2d(torch.tensor(images, dtype=torch.float32), side).numpy()
    down, across = np.gradient(small, axis=(2, 3))
    xx, yy, xy = ((a * b).sum(axis=1) for a, b in ((across, across), (down, down), (across, down)))
    strength = np.sqrt(xx + yy) + 1e-6
    # Twice the angle, so that an edge and its negative agree.
    maps = np.stack([strength, (xx - yy) / strength, 2 * xy / strength], axis=1)
    return normalize(gaussian_filter(maps, (0, 0, 1, 1))[:, :, ::2, ::2].reshape(len(images), -1))
