"""Restyling the source's pictures after the target's. Nothing moves, so their labels still hold."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image

from shiftune_models.arrays import Array
from shiftune_models.data.scenes import Scene

_MOST_WAVES = 2  # across a picture, of those that Fourier matching swaps


def match_colours(pixels: Array, model: Array) -> Array:
    """Give each channel the histogram that it has in the model picture."""
    matched = np.empty_like(pixels)
    for channel in range(3):
        ours, theirs = (np.bincount(x[..., channel].ravel(), minlength=256) for x in (pixels, model))
        ranks = (ours.cumsum() - ours / 2) / ours.sum()
        matched[..., channel] = np.searchsorted(theirs.cumsum() / theirs.sum(), ranks)[pixels[..., channel]]
    return matched


def _waves(length: int) -> Array:
    """Return the slowest waves of the discrete Fourier transform, one a row."""
    most = min(_MOST_WAVES, (length - 1) // 2)
    return np.exp(-2j * np.pi * np.outer(np.arange(-most, most + 1), np.arange(length)) / length)


def match_spectrum(pixels: Array, model: Array) -> Array:
    """Give the slowest waves the model picture's amplitudes, as FDA does (Yang and Soatto, 2020)."""
    height, width, _ = pixels.shape
    model = np.asarray(Image.fromarray(model).resize((width, height), Image.Resampling.BILINEAR))
    down, across = _waves(height), _waves(width)
    matched = np.empty_like(pixels)
    for channel in range(3):
        ours, theirs = (down @ x[..., channel] @ across.T for x in (pixels, model))
        change = np.abs(theirs) * np.exp(1j * np.angle(ours)) - ours
        shift = (down.conj().T @ change @ across.conj()).real / (height * width)
        matched[..., channel] = (pixels[..., channel] + shift).round().clip(0, 255)
    return matched


def _restyled(match: Callable[[Array, Array], Array], source: Array, target: Array) -> Iterator[Array]:
    """Both domains are stored in a random order, so their pictures are simply paired in turn."""
    for row in range(len(source)):
        yield match(Scene.of(source[row]).pixels, Scene.of(target[row % len(target)]).pixels)


STYLES = {"colour": partial(_restyled, match_colours), "fourier": partial(_restyled, match_spectrum)}
