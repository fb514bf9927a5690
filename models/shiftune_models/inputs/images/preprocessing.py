"""What a library does to an image, measured by running it. Its stated settings tell only part of that."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn import functional

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import FILTERS, FITS, Framing
from shiftune_models.inputs.images.pixels import resized

Transform = Callable[[Image.Image], Tensor]  # gives what the network reads, as (channels, height, width)

_WIDE, _TALL = (299, 401), (390, 250)
_TOLERANCE = 0.02  # the mean difference of pixels from 0 to 1. Lanczos is taken for bicubic


def measure_preprocessing(transform: Transform, rounds_down: bool) -> dict[str, Any]:
    """`mean` and `std` are of red, green and blue, and `is_bgr` says that the network reads them reversed."""

    def read(pixels: Array) -> Tensor:
        found = transform(Image.fromarray(pixels.astype(np.uint8))).float()
        if found.ndim != 3 or len(found) != 3:
            raise ValueError(f"it makes values of shape {tuple(found.shape)}, and no colour image")
        square = [min(found.shape[1:])] * 2
        return functional.interpolate(found[None], square, mode="bilinear", antialias=True)[0]

    plain = [read(np.full((*_WIDE, 3), colour)) for colour in (0, 255, (255, 0, 0))]
    side = plain[0].shape[-1]
    black, white, red = (image[:, side // 2, side // 2].double() for image in plain)
    is_bgr = bool((red - black).abs().argmax() == 2)
    order = [2, 1, 0] if is_bgr else [0, 1, 2]
    std = 1 / (white - black)[order]
    mean = -black[order] * std

    def seen(pixels: Array) -> Array:
        return (read(pixels)[order] * std[:, None, None] + mean[:, None, None]).float().numpy()

    framing = _framing(seen, side, rounds_down)
    means, stds = (x.round(decimals=6).add(0.0).tolist() for x in (mean, std))  # without -0.0
    return {"mean": means, "std": stds, "is_bgr": is_bgr, "image_size": side, "framing": framing}


def _framing(seen: Callable[[Array], Array], side: int, rounds_down: bool) -> Framing:
    """Infer how `seen` resizes and crops. Two ramps give the size, and the rest is fitted to two pictures."""
    down, across = np.meshgrid(*(np.linspace(0, 255, length) for length in _WIDE), indexing="ij")
    ramps = seen(np.dstack([down, across, across]).round())
    middle = np.arange(side // 4, side - side // 4)
    lines = ramps[0, middle, side // 2], ramps[1, side // 2, middle]
    height, width = (1 / np.polyfit(middle, line, 1)[0] for line in lines)
    if not side / 4 < min(height, width) <= max(height, width) < 4 * side:
        raise ValueError("it does more than resize, crop and scale an image")
    pictures = [_picture(size) for size in (_WIDE, _TALL)]
    expected = [seen(picture) for picture in pictures]
    corner = tuple((expected[0][:, 0, 0].clip(0, 1) * 255).round().astype(float) / 255)

    def difference(framing: Framing) -> float:
        found = (resized(x.transpose(2, 0, 1)[None], (3, side, side), framing)[0] / 255 for x in pictures)
        return max(float(abs(ours - theirs).mean()) for ours, theirs in zip(found, expected, strict=True))

    def candidate(fit: str, miss: int, filter: str) -> Framing:
        zoom = (round(width if fit == "longer" else height) + miss) / side
        fill = tuple(map(float, corner)) if fit == "longer" or zoom < 1 else Framing.fill
        return Framing(fit, zoom, filter, rounds_down, fill)

    rough = min((candidate(fit, 0, FILTERS[0]) for fit in FITS), key=difference)
    near = itertools.product((0, -1, 1, -2, 2), FILTERS)
    best = min((candidate(rough.fit, miss, filter) for miss, filter in near), key=difference)
    if not difference(best) < _TOLERANCE:
        raise ValueError("it does more than resize, crop and scale an image")
    return best


def _picture(size: tuple[int, int]) -> Array:
    """Return blots of colour with some grain, on which filters differ."""
    random = np.random.default_rng(0)
    blots = resized(random.integers(20, 236, (1, 3, 9, 9), np.uint8), (3, *size))[0].transpose(1, 2, 0)
    return (blots + random.integers(-10, 11, blots.shape)).astype(np.uint8)
