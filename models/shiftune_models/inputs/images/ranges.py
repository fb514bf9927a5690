"""Which values are black and white: measured once on the training data, and applied to each image alone."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig, PixelRange
from shiftune_models.data.samples import Samples
from shiftune_models.errors import warn_once

_FLOAT = "float"
_SCALED_PEAK = (1 / 16, 8)  # of floats from 0 to 1, and of standardised ones
_EIGHT_BIT_PEAK = (64, 320)  # resizing overshoots 255
_STRAY_PIXELS, _STRAY_IMAGES, _STRAY_FACTOR = 0.001, 0.01, 2


class ImageSamples(Samples):
    kind = "images"

    @abstractmethod
    def deep_images(self) -> Iterator[Array]:
        """Yield the images that are not plain bytes, as they are stored."""


def fit_ranges(inputs: Iterable[Samples], known: Sequence[PixelRange]) -> tuple[PixelRange, ...]:
    """Return one range for each dtype, so that a shift in brightness survives. The last input's is last."""
    measured = (own for x in inputs if isinstance(x, ImageSamples) for own in _measure(x.deep_images()))
    merged: dict[tuple[str, bool], PixelRange] = {}
    for own in (*measured, *known):
        key = own.dtype, _is_unit(own)
        other = merged.pop(key, own)
        merged[key] = PixelRange(own.dtype, min(own.black, other.black), max(own.white, other.white))
    return tuple(merged.values())


def _measure(images: Iterable[Array]) -> Iterator[PixelRange]:
    facts = defaultdict(list)
    for image in images:
        values = np.sort(image[np.isfinite(image)])
        if values.size:
            stray = min(int(np.ceil(_STRAY_PIXELS * values.size)), (values.size - 1) // 2)
            facts[_type_of(image)].append([*values[[0, stray, -1 - stray, -1]], _is_whole(values)])
    for dtype, rows in sorted(facts.items()):
        least, lows, highs, most, whole = np.array(rows, float).T
        low = np.quantile(lows, _STRAY_IMAGES, method="higher")
        high = np.quantile(highs, 1 - _STRAY_IMAGES, method="lower")
        # A hot pixel, or a mark for missing data, lies far beyond the rest.
        reach = (_STRAY_FACTOR - 1) * (high - low) or np.inf
        low, high = least[least >= low - reach].min(initial=low), most[most <= high + reach].max(initial=high)
        yield PixelRange(dtype, *_rounded(float(low), float(high), bool(whole.all())))


def _rounded(low: float, high: float, is_whole: bool) -> tuple[float, float]:
    """Return black and white on the scale that the data was most likely saved on."""
    peak = max(-low, high)
    if peak == 0 or (peak == 1 if is_whole else _SCALED_PEAK[0] <= peak <= _SCALED_PEAK[1]):
        return 0.0, 1.0
    if low < high and not (-high / 4 < low < high / 2 and high > 1):  # signed, far from zero, or tiny
        return low, high
    if (is_whole and peak <= 255) or (not is_whole and _EIGHT_BIT_PEAK[0] < peak < _EIGHT_BIT_PEAK[1]):
        return 0.0, 255.0
    return 0.0, 2.0 ** int(np.ceil(peak)).bit_length() - 1


def scaled(image: Array, model: ModelConfig) -> Array:
    """Return uint8 for 8-bit pixels, and otherwise float32 on the scale where white is 1."""
    if image.dtype == np.uint8:
        return image
    values = image.astype(np.float32)
    high = np.fmax.reduce(values, None)
    is_bytes = bool(values.min() >= 0 and high <= 255 and _is_whole(values))
    own = _range_for(_type_of(image), high <= (1 if is_bytes else _SCALED_PEAK[1]), model.pixel_ranges)
    own = own or _usual_range(image, high, is_bytes)
    if is_bytes and own.black == 0 and (own.white == 255 or (own.white == 1 and high > 1)):
        return values.astype(np.uint8)
    values[np.isnan(values)] = own.black
    values = (values - own.black) / (own.white - own.black)
    clipped = values.clip(*limits(own))
    if np.count_nonzero(clipped != values) > values.size / 2:
        warn_once(
            f"Some images lie far outside {own.black:g} to {own.white:g}, the range that the model reads. "
            "Save them as its training data was, or train it again with some of them as the target."
        )
    return clipped if model.pixel_ranges else np.nan_to_num(values, posinf=1, neginf=0)


def limits(own: PixelRange) -> tuple[float, float]:
    """Return the limits of scaled values, with room for a brighter image and none for a stray pixel."""
    return (-2.0 * _SCALED_PEAK[1], 2.0 * _SCALED_PEAK[1]) if _is_unit(own) else (-1.0, 2.0)


def _range_for(dtype: str, is_scaled: bool, ranges: Sequence[PixelRange]) -> PixelRange | None:
    """Return the range for this dtype. One that training did not see, as from JSON, gets the target's."""
    own = [x for x in ranges if x.dtype == dtype]
    if not own and not (is_scaled and dtype == _FLOAT):
        own = [x for x in ranges if not _is_unit(x)]
    return next((x for x in reversed(own) if _is_unit(x) == is_scaled), own[-1] if own else None)


def _usual_range(image: Array, high: float, is_bytes: bool) -> PixelRange:
    """Guess the range of one image, for a model that measured none."""
    if image.dtype == np.uint16:
        return PixelRange(_type_of(image), 0, 65535)
    darkest = _SCALED_PEAK[1] if image.min() >= 0 else _EIGHT_BIT_PEAK[0]
    is_eight_bit = (is_bytes and high != 1) or darkest < high < _EIGHT_BIT_PEAK[1]
    return PixelRange(_type_of(image), 0, 255 if is_eight_bit else 1)


def _type_of(image: Array) -> str:
    return _FLOAT if image.dtype.kind == "f" else image.dtype.name


def _is_unit(own: PixelRange) -> bool:
    return (own.black, own.white) == (0, 1)


def _is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == values.round()).all())
