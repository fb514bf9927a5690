"""Bringing images of any size to the shape that a network reads."""

import numpy as np
import torch
from torch.nn import functional

from shiftune_models.arrays import Array, Shape

_LUMA = torch.tensor([0.299, 0.587, 0.114]).view(1, 3, 1, 1)


def resized(images: Array, shape: Shape) -> Array:
    """Resize (N, C, H, W) images, uint8 or float32, and convert between grey and colour."""
    channels, *size = shape
    fitted = torch.from_numpy(np.array(images, order="C"))
    if list(fitted.shape[2:]) != size:
        fitted = functional.interpolate(fitted, size=size, mode="bilinear", antialias=True)
    if fitted.shape[1] == 3 and channels == 1:
        grey = (fitted * _LUMA).sum(1, keepdim=True)
        fitted = grey if fitted.is_floating_point() else grey.round().to(torch.uint8)
    return fitted.expand(-1, channels, -1, -1).contiguous().numpy()


def as_floats(images: Array) -> Array:
    return images / np.float32(255) if images.dtype == np.uint8 else images
