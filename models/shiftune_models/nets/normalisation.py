"""Normalisation of inputs, and batch norm that knows about domains."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.data.batches import to_float
from shiftune_models.data.pixels import Array, Shape

_MEASURED_VALUES = 20_000_000


class FixedNorm(nn.Module):
    """Subtracts a mean and divides by a deviation for each channel, or for each feature of a vector."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        each_channel = (shape[0],) + (1,) * (len(shape) - 1)
        self.register_buffer("mean", torch.zeros(each_channel))
        self.register_buffer("deviation", torch.ones(each_channel))

    def measure(self, samples: Array, rows: Array) -> None:
        # NumPy's sums, unlike torch's, do not depend on the number of threads.
        values = to_float(
            torch.from_numpy(samples[rows[: max(_MEASURED_VALUES // samples[0].size, 2)]])
        ).numpy()
        axes = (0, *range(2, values.ndim))
        mean, deviation = values.mean(axes, dtype=np.float64), values.std(axes, dtype=np.float64)
        self.mean.copy_(torch.from_numpy(mean).view_as(self.mean))
        self.deviation.copy_(torch.from_numpy(np.where(deviation > 1e-8, deviation, 1)).view_as(self.mean))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.deviation


class PerImageNorm(nn.Module):
    """Standardises each channel of each image, which removes differences in brightness and contrast."""

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.layer_norm(inputs, inputs.shape[2:] or inputs.shape[1:], eps=1e-4)


class DomainBatchNorm(nn.Module):
    """Batch norm with statistics for each domain, and one scale and shift for both.

    The first `source_rows` rows of a batch are the source's, and the rest the target's.
    """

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
        self.source_rows = 0

    def forward(self, inputs: Tensor) -> Tensor:
        source, target = inputs.split([self.source_rows, len(inputs) - self.source_rows])
        parts = (
            (source, self.source_mean, self.source_variance),
            (target, self.target_mean, self.target_variance),
        )
        return torch.cat(
            [
                functional.batch_norm(rows, mean, variance, self.weight, self.bias, self.training)
                for rows, mean, variance in parts
                if len(rows)
            ]
        )


def batch_norm(kind: str, channels: int, spatial: bool) -> nn.Module:
    if kind == "per_domain":
        return DomainBatchNorm(channels)
    if kind == "joint":
        return nn.BatchNorm2d(channels) if spatial else nn.BatchNorm1d(channels)
    return nn.Identity()
