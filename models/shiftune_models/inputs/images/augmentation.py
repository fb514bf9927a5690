"""Augmentation of whole batches, as tensor operations on their device."""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

_GRAINS = (4, 10, 24)  # blots of noise along an image's side


def _uniform(images: Tensor, count: int) -> Tensor:
    """Return `count` draws from [-1, 1] for each image."""
    return torch.rand(count, len(images), device=images.device) * 2 - 1


@cache
def _places(height: int, width: int, device: torch.device) -> Tensor:
    """Return three rows: the x and the y of each pixel's centre, between -1 and 1, and 1."""
    down, across = ((2 * torch.arange(side, device=device) + 1) / side - 1 for side in (height, width))
    y, x = torch.meshgrid(down, across, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1)


def _warp(images: Tensor, *matrix: Tensor) -> Tensor:
    """Resample through one 2 x 3 matrix an image, given entry by entry. Corners give the background."""
    height, width = images.shape[2:]
    corners = images[:, :, :: max(height - 1, 1), :: max(width - 1, 1)]
    background = corners.flatten(2).sort(2).values[:, :, 1:3].mean(2)[:, :, None, None]
    # One plain product, where `affine_grid` takes ten times as long over a thin one for each image.
    rows = torch.stack(matrix, 1).view(-1, 3)
    grid = (rows @ _places(height, width, rows.device)).view(-1, 2, height, width).permute(0, 2, 3, 1)
    return functional.grid_sample(images - background, grid, align_corners=False) + background


def affine(images: Tensor) -> Tensor:
    """Rotate by up to 15 degrees, scale, stretch, shear, and shift by up to 10%. It suits glyphs."""
    angle, scale, aspect, shear, right, down = _uniform(images, 6)
    cos, sin = torch.cos(angle * math.radians(15)), torch.sin(angle * math.radians(15))
    width, height = torch.exp(0.25 * scale + 0.1 * aspect), torch.exp(0.25 * scale - 0.1 * aspect)
    across = cos * width, (0.1 * shear - sin) * height, 0.2 * right
    return _warp(images, *across, sin * width, cos * height, 0.2 * down)


def recolour(images: Tensor) -> Tensor:
    """Give each channel a contrast and a brightness of its own, and invert it half of the time."""
    count, channels = images.shape[:2]
    sign, contrast, brightness = torch.rand(3, count, channels, 1, 1, device=images.device) * 2 - 1
    gain = 0.6 + 0.4 * contrast
    return (images - 0.5) * gain.copysign(sign) + 0.5 + brightness * (1 - gain) / 2


@cache
def _stretching(side: int, length: int, device: torch.device) -> Tensor:
    """Return linear interpolation as a matrix. Its product is several times faster than `interpolate`."""
    return functional.interpolate(torch.eye(side, device=device)[None], length, mode="linear")[0]


def mottle(images: Tensor) -> Tensor:
    """Add coarse, medium and fine noise. Each is mostly faint, and at times above the image's contrast."""
    count, _, height, width = images.shape
    device = images.device
    strengths = 1.5 * torch.rand(len(_GRAINS), count, 1, 1, 1, device=device).square()
    blots = (torch.randn(count, 1, side, side, device=device) for side in _GRAINS)
    noises = (
        _stretching(side, height, device).T @ (strength * blot) @ _stretching(side, width, device)
        for side, strength, blot in zip(_GRAINS, strengths, blots, strict=True)
    )
    contrast = (images - images.mean((2, 3), keepdim=True)).square().mean((2, 3), keepdim=True).sqrt()
    return images + sum(noises) * contrast


def crop(images: Tensor, mirrors: bool = False) -> Tensor:
    """Crop to between 70% and 100% of each side, and perhaps mirror half of the images. It suits photos."""
    mirror, size, right, down = _uniform(images, 4)
    side = 0.85 + 0.15 * size
    zero = torch.zeros_like(size)
    across = side.copysign(mirror) if mirrors else side
    return _warp(images, across, zero, (1 - side) * right, zero, side, (1 - side) * down)


AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "affine": affine,
    "affine_colour": lambda images: mottle(recolour(affine(images))),
    "flip_crop": partial(crop, mirrors=True),
    "crop": crop,
}
MILDER = {"affine_colour": "affine", "flip_crop": "crop"}
