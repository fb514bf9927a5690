"""Random-kernel features, after MiniRocket (Dempster et al., 2021): how often each of many fixed
convolutions lies above a threshold.

Two things differ. A quarter of the kernels do not sum to 0, so that they see a channel's level. And a
threshold is a short ramp, so that runtimes which round differently still agree.
"""

import math
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.nn import functional

from shiftune_models.arrays import Array, Shape
from shiftune_models.nets.extractor import Extractor

if TYPE_CHECKING:
    from shiftune_models.io.onnx_nodes import Nodes

_LENGTH, _DILATIONS = 9, 6  # of the kernels
_MOST_MIXED = 9  # channels in one kernel
_LEVEL_SHARE = 0.25  # of the kernels, which see the level
_PATTERNS = np.array([3.0 * np.isin(range(_LENGTH), high) - 1 for high in combinations(range(_LENGTH), 3)])
_QUANTILES = (0.125, 0.375, 0.625, 0.875)
_RAMP = 0.1  # deviations
_PLACES = 256  # in a window, at which a kernel is applied
_FITTED_ROWS, _CHUNK = 128, 32  # windows


class RandomKernels(Extractor):
    def __init__(self, shape: Shape) -> None:
        self._channels, steps = shape
        widest = max((steps - 1) // (_LENGTH - 1), 1)
        widest = min(widest, 32 * math.ceil(steps / _PLACES))
        self._dilations = np.geomspace(1, widest, _DILATIONS).round().astype(int).tolist()
        self._padding = max(_LENGTH - steps + 1, 0) // 2
        self._stride = math.ceil(steps / _PLACES) | 1  # odd, so that it does not keep step with a dilation
        self.width = _DILATIONS * len(_PATTERNS) * len(_QUANTILES)
        self.state = {}

    def fit(self, samples: Array) -> None:
        random = np.random.default_rng(0)
        kernels = np.zeros((_DILATIONS, len(_PATTERNS), self._channels, _LENGTH), np.float32)
        for dilation, pattern in np.ndindex(kernels.shape[:2]):
            count = int(2 ** random.uniform(0, np.log2(min(self._channels, _MOST_MIXED) + 1)))
            level = random.random() < _LEVEL_SHARE
            channels = random.choice(self._channels, count, replace=False)
            kernels[dilation, pattern, channels] = _PATTERNS[pattern] + level
        shown = samples[:: math.ceil(len(samples) / _FITTED_ROWS)]
        mean, deviation = (np.asarray(x(shown, (0, 2), np.float64, keepdims=True)) for x in (np.mean, np.std))
        self.state = {"mean": mean, "deviation": np.where(deviation > 1e-8, deviation, 1), "kernels": kernels}
        self.state = {name: values.astype(np.float32) for name, values in self.state.items()}
        found = [x.transpose(0, 1).flatten(1).numpy() for x in self._convolved(shown)]
        ramps = _RAMP * np.array([x.std(axis=1, dtype=np.float64) for x in found]).clip(1e-2)
        self.state["kernels"] = (kernels / ramps[:, :, None, None]).astype(np.float32)
        thresholds = np.array([np.quantile(x, _QUANTILES, axis=1) for x in found]) / ramps[:, None]
        self.state["thresholds"] = thresholds.astype(np.float32)

    def _convolved(self, samples: Array) -> list[torch.Tensor]:
        windows = torch.from_numpy((samples - self.state["mean"]) / self.state["deviation"])
        return [
            functional.conv1d(windows, torch.tensor(kernels), None, self._stride, self._padding, dilation)
            for kernels, dilation in zip(self.state["kernels"], self._dilations, strict=True)
        ]

    def extract(self, samples: Array) -> Array:
        thresholds = torch.tensor(self.state["thresholds"])[..., None]
        parts = []
        for start in range(0, len(samples), _CHUNK):
            pairs = zip(self._convolved(samples[start : start + _CHUNK]), thresholds, strict=True)
            parts.append(torch.cat([(x - one).clamp_(0, 1).mean(2) for x, own in pairs for one in own], 1))
        return torch.cat(parts).numpy()

    def to_onnx(self, nodes: "Nodes", samples: str) -> str:
        state = self.state
        constant = partial(nodes.constant, kind=np.float32)
        centred = nodes.add("Sub", samples, constant(state["mean"]))
        windows = nodes.add("Div", centred, constant(state["deviation"]))
        convolve = partial(nodes.add, "Conv", windows, strides=[self._stride], pads=[self._padding] * 2)
        parts = []
        for number, dilation in enumerate(self._dilations):
            found = convolve(constant(state["kernels"][number]), dilations=[dilation])
            for thresholds in state["thresholds"][number]:
                excess = nodes.add("Sub", found, constant(thresholds[:, None]))
                above = nodes.add("Clip", excess, constant(0), constant(1))
                parts.append(nodes.add("ReduceMean", above, nodes.constant([2], np.int64), keepdims=0))
        return nodes.add("Concat", *parts, axis=1)


def kernel_descriptors(source: Array, target: Array) -> tuple[Array, Array]:
    """Return the windows' features, standardised as the target's are, as vectors of length 1."""
    from sklearn.preprocessing import StandardScaler, normalize  # slow to import

    kernels = RandomKernels(source.shape[1:])
    kernels.fit(target)
    theirs = kernels.extract(target)
    scaler = StandardScaler().fit(theirs)
    scaler.scale_ += 1e-3
    return normalize(scaler.transform(kernels.extract(source))), normalize(scaler.transform(theirs))
