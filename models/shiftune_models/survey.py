"""What is known of the target before any training. No trial has a hand in it, so none can bend it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from torch.nn import functional

from shiftune_models.data.pixels import Array
from shiftune_models.validators import domain_auc

_NEIGHBOURS = 3
_EDGE_SIDE, _CHUNK = 32, 128


@dataclass(frozen=True)
class Survey:
    neighbours: Array  # for each row of the scoring sample, the rows most like it
    domain_auc: float  # 0.5 with no shift, and 1 for domains that are plainly apart
    source_shares: Array
    class_shares: Array | None = None  # the target's, if the user stated them

    @classmethod
    def of(cls, source: Array, target: Array, source_shares: Array, class_shares: Array | None) -> "Survey":
        """From descriptors of both domains, in which near means alike."""
        neighbours = np.zeros((1, 1), dtype=int)
        if len(target) > 1:
            finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(target) - 1), algorithm="brute")
            neighbours = finder.fit(target).kneighbors(return_distance=False)
        return cls(neighbours, domain_auc(source, target), source_shares, class_shares)


def descriptors(source: Array, target: Array, are_features: bool) -> tuple[Array, Array]:
    """Of a pretrained network's features, of images, or of plain vectors."""
    if target.ndim == 4:
        source, target = edges(source), edges(target)
    elif not are_features:  # columns may be in any unit
        scaler = StandardScaler().fit(target)
        return scaler.transform(source), scaler.transform(target)
    centre = target.mean(axis=0)
    return normalize(source - centre), normalize(target - centre)


def edges(images: Array) -> Array:
    """The strength and direction of each place's edges. Colour, contrast and polarity do not count."""
    return np.concatenate([_edges(images[start : start + _CHUNK]) for start in range(0, len(images), _CHUNK)])


def _edges(images: Array) -> Array:
    side = min(max(images.shape[-1], 2), _EDGE_SIDE)
    small = functional.adaptive_avg_pool2d(torch.tensor(images, dtype=torch.float32), side).numpy()
    down, across = np.gradient(small, axis=(2, 3))
    xx, yy, xy = ((a * b).sum(axis=1) for a, b in ((across, across), (down, down), (across, down)))
    strength = np.sqrt(xx + yy) + 1e-6
    # Twice the angle, so that an edge and its negative agree.
    maps = np.stack([strength, (xx - yy) / strength, 2 * xy / strength], axis=1)
    return normalize(gaussian_filter(maps, (0, 0, 1, 1))[:, :, ::2, ::2].reshape(len(images), -1))
