"""Normalisation of inputs, and batch norm that knows about domains."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import Architecture
from shiftune_models.data.batches import to_float

_MEASURED_VALUES = 20_000_000
_measured: dict[tuple[str, bytes], tuple[list[float], list[float]]] = {}


class FixedNorm(nn.Module):
    """It subtracts a mean and divides by a deviation for each channel, or for each feature of a vector."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        each_channel = (shape[0],) + (1,) * (len(shape) - 1)
        self.register_buffer("mean", torch.zeros(each_channel))
        self.register_buffer("deviation", torch.ones(each_channel))

    def fix(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        self.mean.copy_(torch.tensor(mean).view_as(self.mean))
        self.deviation.copy_(torch.tensor(deviation).view_as(self.mean))

    def fix_as(self, architecture: Architecture) -> None:
        """Normalise as trained weights expect. A network that states nothing gets its inputs unchanged."""
        if architecture.mean and architecture.std:
            self.fix(architecture.mean, architecture.std)

    def measure(self, samples: Array, rows: Array, digest: str) -> None:
        """A worker's trials share the answer, by the samples' `digest`."""
        rows = rows[: max(_MEASURED_VALUES // samples[0].size, 2)]
        key = digest, hashlib.sha256(rows.tobytes()).digest()
        if key not in _measured:
            # NumPy's sums, unlike torch's, do not depend on the number of threads.
            values = to_float(torch.from_numpy(samples[rows])).numpy()
            axes = (0, *range(2, values.ndim))
            mean, deviation = values.mean(axes, dtype=np.float64), values.std(axes, dtype=np.float64)
            _measured[key] = mean.tolist(), np.where(deviation > 1e-8, deviation, 1).tolist()
        self.fix(*_measured[key])

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.deviation


class PerImageNorm(nn.Module):
    """It standardises each channel of each image, which removes differences in brightness and contrast."""

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.layer_norm(inputs, inputs.shape[2:] or inputs.shape[1:], eps=1e-4)


class ByDomain(nn.Module):
    """The first `source_rows` of a batch's `rows` are the source's, and the rest the target's."""

    source_rows = rows = 0

    def split(self, inputs: Tensor) -> list[Tensor]:
        """A network may have made several rows of each sample, one for each token or window."""
        source = self.source_rows * len(inputs) // (self.rows or len(inputs))
        return list(inputs.split([source, len(inputs) - source]))


class DomainBatchNorm(ByDomain):
    """This batch norm has statistics for each domain, and one scale and shift for both."""

    source_mean: Tensor
    source_variance: Tensor
    target_mean: Tensor
    target_variance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        for domain in ("source", "target"):
            self.register_buffer(f"{domain}_mean", torch.zeros(channels))
            self.register_buffer(f"{domain}_variance", torch.ones(channels))

    def forward(self, inputs: Tensor) -> Tensor:
        normalise = partial(functional.batch_norm, weight=self.weight, bias=self.bias, training=self.training)
        statistics = self.target_mean, self.target_variance
        if not self.source_rows:  # This also lets an export leave the batch size free.
            return normalise(inputs, *statistics)
        source, target = self.split(inputs)
        parts = (source, self.source_mean, self.source_variance), (target, *statistics)
        return torch.cat([normalise(*part) for part in parts if len(part[0])])


class _SecondStatistics(ByDomain):
    """It gives the target its own statistics in a library's batch norm, which may also hold an activation."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: nn.BatchNorm1d | nn.BatchNorm2d) -> None:
        super().__init__()
        self.norm = norm
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, getattr(norm, name).clone())

    def forward(self, inputs: Tensor) -> Tensor:
        statistics = [{}, {"running_mean": self.running_mean, "running_var": self.running_var}]
        if not self.source_rows:
            return functional_call(self.norm, statistics[1], inputs)
        parts = zip(self.split(inputs), statistics, strict=True)
        return torch.cat([functional_call(self.norm, own, rows) for rows, own in parts if len(rows)])


class _HeldStatistics(nn.Sequential):
    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def adapt_batch_norms(network: nn.Module, kind: str) -> None:
    """A library's batch norms cannot be taken out, so there `none` holds their statistics still."""
    if kind == "joint":
        return
    for path, module in list(network.named_modules()):
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) and module.track_running_stats:
            adapted = _SecondStatistics(module) if kind == "per_domain" else _HeldStatistics(module).eval()
            network.set_submodule(path, adapted)


def batch_norm(kind: str, channels: int, spatial: bool) -> nn.Module:
    if kind == "per_domain":
        return DomainBatchNorm(channels)
    if kind == "joint":
        return nn.BatchNorm2d(channels) if spatial else nn.BatchNorm1d(channels)
    return nn.Identity()
