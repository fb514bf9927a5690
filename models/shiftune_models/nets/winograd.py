"""A 5 x 5 convolution in a sixth of the multiplications (Lavin and Gray, CVPR 2016), for training on a CPU.

Along one axis, 4 outputs are A (G w * B x), for 5 weights w and 8 inputs x: polynomials are multiplied by
their values at 8 points. Every part is a matrix product, so autograd gives the gradients the same saving.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity
_TILE, _KERNEL, _SPAN = 4, 5, 8
# Outside these, the transforms cost more than they save.
_FEWEST_CHANNELS, _LARGEST_SIDE = 16, 14


def _values_at_points(coefficients: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


@cache
def _kernel_transform(dtype: torch.dtype) -> Tensor:
    """G, for both axes at once."""
    return torch.tensor(np.kron(_values_at_points(_KERNEL), _values_at_points(_KERNEL)), dtype=dtype)


@cache
def _axis_transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """B and A for all tiles of an axis, ordered by point and then by tile."""
    outputs = side - _KERNEL + 1
    tiles = -(-outputs // _TILE)
    into, back = np.zeros((_SPAN * tiles, _TILE * tiles + _KERNEL)), np.zeros((_TILE * tiles, _SPAN * tiles))
    for tile in range(tiles):
        start = _TILE * tile
        into[tile::tiles, start : start + _SPAN] = np.linalg.inv(_values_at_points(_SPAN)).T
        back[start : start + _TILE, tile::tiles] = _values_at_points(_TILE).T
    return torch.tensor(into[:, :side], dtype=dtype), torch.tensor(back[:outputs], dtype=dtype)


def _along_both_axes(matrix: Tensor, maps: Tensor) -> Tensor:
    """Of (side, side, values)."""
    rows = (matrix @ maps.flatten(1)).view(len(matrix), len(maps), -1)
    return torch.bmm(matrix.expand(len(matrix), -1, -1), rows)


def convolve(inputs: Tensor, weight: Tensor) -> Tensor:
    """`conv2d` of square maps, with no padding and no bias."""
    count, channels, side, _ = inputs.shape
    into, back = _axis_transforms(side, inputs.dtype)
    kernels = _kernel_transform(weight.dtype) @ weight.permute(2, 3, 1, 0).reshape(_KERNEL**2, -1)
    kernels = kernels.view(_SPAN, 1, -1).expand(-1, len(into) // _SPAN, -1).reshape(-1, channels, len(weight))
    values = _along_both_axes(into, inputs.permute(2, 3, 0, 1).reshape(side, side, -1))
    products = torch.bmm(values.view(len(kernels), -1, channels), kernels)
    outputs = _along_both_axes(back, products.view(len(into), len(into), -1))
    outputs = outputs.view(len(back), len(back), count, -1).permute(2, 3, 0, 1)
    return outputs.contiguous(memory_format=torch.channels_last)


def gains(inputs: Tensor) -> bool:
    """GPUs and bf16 keep torch's own convolution."""
    return (
        inputs.is_cpu
        and not torch.is_autocast_enabled("cpu")
        and inputs.shape[1] >= _FEWEST_CHANNELS
        and inputs.shape[2] == inputs.shape[3] <= _LARGEST_SIDE
    )
