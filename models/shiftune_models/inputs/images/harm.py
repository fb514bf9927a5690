"""Whether an augmentation erases what tells the classes apart, as a mirror does to `left` and `right`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Array
from shiftune_models.data.batches import to_float
from shiftune_models.inputs.images.pixels import resized
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.tasks.strata import round_robin

_SIDE, _CHUNK, _COPIES, _RIDGE = 32, 64, 3, 0.1
_FEWEST, _EACH_CLASS, _MOST = 400, 40, 1600  # samples
_LOST, _SIGNIFICANT = 0.2, 3.5  # a share of a class's samples, and standard errors


class Probe:
    """Kernel ridge regression on a random network's features, which learns in a moment."""

    def __init__(self, samples: Array, strata: Array) -> None:
        count = np.clip(_EACH_CLASS * len(np.unique(strata)), _FEWEST, _MOST)
        rows = round_robin(strata)[:count]
        rows = rows[np.argsort(strata[rows], kind="stable")]  # so that alternate rows halve each class
        shape = (samples.shape[1], *[min(max(samples.shape[2:]), _SIDE)] * 2)
        small = [resized(samples[rows[n : n + _CHUNK]], shape) for n in range(0, len(rows), _CHUNK)]
        self._images = to_float(torch.from_numpy(np.concatenate(small)))
        self._labels = torch.from_numpy(np.unique(strata[rows], return_inverse=True)[1])
        with RandomStream(0, torch.device("cpu")).active():
            self._layers = nn.Conv2d(shape[0], 32, 5, 2, 2), nn.Conv2d(32, 64, 3, 2, 1)
        self._plain = self._features(self._images)
        self._alone = self._mistakes(self._plain[None])

    def is_harmed_by(self, augment: Callable[[Tensor], Tensor]) -> bool:
        """If some class is mistaken far more often when the probe learns from augmented samples."""
        with RandomStream(0, torch.device("cpu")).active():
            copies = torch.stack([self._features(augment(self._images)) for _ in range(_COPIES)])
        change = self._mistakes(copies) - self._alone
        more, sizes = change.sum(0), self._labels.bincount()
        # A mistake counts against two classes: the true one and the predicted one.
        return bool(((more > 2 * _LOST * sizes) & (more > _SIGNIFICANT * change.abs().sum(0).sqrt())).any())

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
        parts = []
        for chunk in images.split(_CHUNK):
            maps, found = (chunk - chunk.mean((1, 2, 3), keepdim=True)), []
            for layer in self._layers:
                maps = layer(maps).relu()
                found += [maps.mean((2, 3)), maps.amax((2, 3))]
            parts.append(torch.cat([*found, functional.adaptive_avg_pool2d(maps, 3).flatten(1)], 1))
        return torch.cat(parts)

    def _mistakes(self, copies: Tensor) -> Tensor:
        """For each sample and class. Each half of the plain samples is predicted from the other's copies."""
        truth = functional.one_hot(self._labels).float()
        scores, deviation = torch.zeros_like(truth), copies.std((0, 1)) + 1e-6
        for half in (0, 1):
            known, asked = (
                copies[:, half::2].flatten(0, 1) / deviation,
                self._plain[1 - half :: 2] / deviation,
            )
            distances = torch.cdist(known, known).square()
            width = distances.mean() + 1e-6
            kernel = (-distances / width).exp() + _RIDGE * torch.eye(len(known))
            weights = torch.linalg.solve(kernel, truth[half::2].repeat(len(copies), 1))
            scores[1 - half :: 2] = (-torch.cdist(asked, known).square() / width).exp() @ weights
        return (functional.one_hot(scores.argmax(1), truth.shape[1]) - truth).abs()
