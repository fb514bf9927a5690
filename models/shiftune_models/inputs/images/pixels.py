"""Bringing images of any size to the shape that a network reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import Framing

_LUMA = torch.tensor([0.299, 0.587, 0.114]).view(1, 3, 1, 1)
_WHOLE = Framing("both", 1.0, "bilinear")
_MOST_ASPECT = 16


def resized(images: Array, shape: Shape, framing: Framing | None = None) -> Array:
    """Resize (N, C, H, W) images, uint8 or float32, and convert between grey and colour."""
    channels, *size = shape
    framing = framing or _WHOLE
    fitted = _zoomed(torch.from_numpy(np.array(images, order="C")), size, framing)
    if fitted.shape[1] == 3 and channels == 1:
        grey = (fitted * _LUMA).sum(1, keepdim=True)
        fitted = grey if fitted.is_floating_point() else grey.round().to(torch.uint8)
    return _centre(fitted.expand(-1, channels, -1, -1), size, framing).contiguous().numpy()


def _zoomed(images: Tensor, size: Sequence[int], framing: Framing) -> Tensor:
    if framing.fit == "shorter":  # a thin strip would grow huge, only to be cut off
        longest = _MOST_ASPECT * min(images.shape[2:])
        images = _centre(images, [min(side, longest) for side in images.shape[2:]], framing)
    own = list(images.shape[2:])
    wanted = [round(framing.zoom * side) for side in size]
    if framing.fit == "shorter":
        wanted = [wanted[0] * side // min(own) for side in own]
    elif framing.fit == "longer":
        wanted = [max(round(wanted[0] * side / max(own)), 1) for side in own]
    if own == wanted:
        return images
    if framing.filter == "nearest":
        return functional.interpolate(images, wanted, mode="nearest-exact")
    return functional.interpolate(images, wanted, mode=framing.filter, antialias=True)


def _centre(images: Tensor, size: Sequence[int], framing: Framing) -> Tensor:
    for axis, side in enumerate(size, 2):
        spare = images.shape[axis] - side
        if spare >= 0:
            images = images.narrow(axis, spare // 2 if framing.rounds_down else round(spare / 2), side)
            continue
        fill = torch.tensor(framing.fill[: images.shape[1]]).view(1, -1, 1, 1)
        fill = fill if images.is_floating_point() else (255 * fill).round()
        padded = fill.to(images.dtype).expand(*images.shape[:axis], side, *images.shape[axis + 1 :]).clone()
        padded.narrow(axis, -spare // 2, side + spare).copy_(images)
        images = padded
    return images


def as_floats(images: Array) -> Array:
    return images / np.float32(255) if images.dtype == np.uint8 else images
