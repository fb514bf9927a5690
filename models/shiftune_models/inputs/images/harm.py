"""Whether an augmentation erases what tells the classes apart, as a mirror does to `left` and `right`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Array
from shiftune_models.data.batches import to_float
from shiftune_models.inputs.images.augmentation import AUGMENTATIONS
from shiftune_models.inputs.images.pixels import resized
from shiftune_models.inputs.images.views import edges
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.tasks.strata import round_robin

_SIDE, _CHUNK, _COPIES, _RIDGE = 32, 64, 3, 0.1
_FEWEST, _EACH_CLASS, _MOST, _SMALLEST_CLASS = 400, 40, 1600, 6  # samples
# How much of the area under the ROC curve ordinary digits and photos may lose, luck aside.
_LOST, _LOST_TO = 0.25, {"affine_colour": 0.33}


def harm_test(samples: Array, strata: Array) -> Callable[[str], bool]:
    rows = round_robin(strata)[: np.clip(_EACH_CLASS * len(np.unique(strata)), _FEWEST, _MOST)]
    rows = rows[np.bincount(strata[rows])[strata[rows]] >= _SMALLEST_CLASS]
    if len(np.unique(strata[rows])) < 2:
        return lambda name: False
    return _Probe(samples, strata, rows).is_harmed_by


class _Probe:
    """Kernel ridge regression on a random network's features, which learns in a moment."""

    def __init__(self, samples: Array, strata: Array, rows: Array) -> None:
        rows = rows[np.argsort(strata[rows], kind="stable")]  # so that alternate rows halve each class
        shape = (samples.shape[1], *[min(max(samples.shape[2:]), _SIDE)] * 2)
        small = [resized(samples[rows[n : n + _CHUNK]], shape) for n in range(0, len(rows), _CHUNK)]
        self._images = to_float(torch.from_numpy(np.concatenate(small)))
        self._labels = torch.from_numpy(np.unique(strata[rows], return_inverse=True)[1])
        with RandomStream(0, torch.device("cpu")).active():
            self._layers = nn.Conv2d(shape[0], 32, 5, 2, 2), nn.Conv2d(32, 64, 3, 2, 1)
        self._alone = self._separations(self._features(self._images)[None])

    def is_harmed_by(self, name: str) -> bool:
        """Return whether two classes are told apart far worse once their samples are augmented."""
        with RandomStream(0, torch.device("cpu")).active():
            copies = torch.stack([self._features(AUGMENTATIONS[name](self._images)) for _ in range(_COPIES)])
        lost = self._alone - self._separations(copies).clamp(min=0.5)  # below chance is only luck
        sizes = self._labels.bincount()
        error = ((1 / sizes + 1 / sizes[:, None]) / 12).sqrt()  # of the area, at chance
        luck = error * (1 + np.log(len(sizes) * (len(sizes) - 1) / 2) / 4)  # more pairs, more luck
        return bool((lost > _LOST_TO.get(name, _LOST) + luck).any())

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
        parts = []
        for chunk in images.split(_CHUNK):
            maps = chunk - chunk.mean((1, 2, 3), keepdim=True)
            found = []
            for layer in self._layers:
                maps = layer(maps).relu()
                found += [maps.mean((2, 3)), maps.amax((2, 3))]
            found += [functional.adaptive_avg_pool2d(maps, 2).flatten(1), torch.tensor(edges(chunk.numpy()))]
            parts.append(torch.cat(found, 1))
        return torch.cat(parts)

    def _separations(self, copies: Tensor) -> Tensor:
        """Return the area under the ROC curve of each two classes. Each half is scored by the other."""
        truth = functional.one_hot(self._labels).float()
        scores = torch.zeros_like(truth)
        copies = copies / (copies.std((0, 1)) + 1e-6)
        for half in (0, 1):
            known = copies[:, half::2].flatten(0, 1)
            asked = copies[0, 1 - half :: 2]
            distances = torch.cdist(known, known).square()
            width = distances.mean() + 1e-6
            kernel = (-distances / width).exp() + _RIDGE * torch.eye(len(known))
            weights = torch.linalg.solve(kernel, truth[half::2].repeat(len(copies), 1))
            scores[1 - half :: 2] = (-torch.cdist(asked, known).square() / width).exp() @ weights
        areas = torch.zeros(2 * truth.shape[1:])
        for own in range(len(areas)):
            margins = scores[:, own, None] - scores
            theirs = margins.gather(1, self._labels[:, None])[:, 0]
            wins = (margins[self._labels == own][:, self._labels] > theirs).float().mean(0)
            areas[own] = wins @ truth / truth.sum(0)
        return areas
