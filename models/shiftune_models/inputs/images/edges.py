"""What makes two images neighbours, where no pretrained network says."""

import numpy as np
import torch
from torch.nn import functional

from shiftune_models.arrays import Array

_EDGE_SIDE, _CHUNK = 32, 128


def edges(images: Array) -> Array:
    """The strength and direction of each place's edges. Colour, contrast and polarity do not count."""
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
