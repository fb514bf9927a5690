"""From mask files, however they were saved, to their values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, first_words
from shiftune_models.inputs.images.decoding import MAX_PIXELS, CorruptImage, decode_stored
from shiftune_models.tasks.segmentation.drawings import ClassList, Drawing, colour_value, is_colour
from shiftune_models.tasks.segmentation.legends import too_many_classes
from shiftune_models.tasks.segmentation.mask import IGNORED, Mask

_JPEG = b"\xff\xd8\xff"
_NOISE = 24  # JPEG moves a value by up to about this much, away from edges.
_COLOURED = 1 << 40  # added to a colour's 24 bits, to set it apart from any number


@dataclass(frozen=True)
class Stored:
    """A mask as its file has it."""

    name: str
    values: Array  # whole numbers, as (height, width), or colours, as (height, width, 3)
    palette: Array | None = None
    is_lossy: bool = False


def read_mask(file: Path, name: str) -> Stored:
    if file.suffix.lower() == ".npy":
        try:
            return from_array(np.load(file, mmap_mode="r"), name)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read the mask {file}: {first_words(error)}. Replace it.") from None
    try:
        values, palette = decode_stored(file)
    except CorruptImage as error:
        raise InputError(f"Cannot read the mask {file}: {error.cause}. Replace it.") from None
    with file.open("rb") as stream:
        is_lossy = stream.read(len(_JPEG)) == _JPEG
    return replace(from_array(values, name), palette=palette, is_lossy=is_lossy)


def from_array(given: Array, name: str) -> Stored:
    values = given[0] if given.ndim == 3 and len(given) == 1 else given
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_picture or values.dtype.kind not in "buif" or not 0 < values.size <= 4 * MAX_PIXELS:
        raise InputError(
            f"The mask {name} is an array of {given.dtype}, of shape {given.shape}. Give numbers, as height "
            "x width. If it has a layer for each class, give their argmax."
        )
    values = np.atleast_3d(_whole(values, name))
    if values.shape[2] in (2, 4):
        values = _without_opacity(values[..., :-1], values[..., -1:])
    if (values == values[..., :1]).all():
        return Stored(name, values[..., 0])
    if not 0 <= values.min() <= values.max() <= 255:
        raise InputError(f"The mask {name} has colours of over 8 bits. Save it as an ordinary PNG.")
    return Stored(name, values)


def _whole(values: Array, name: str) -> Array:
    if values.dtype.kind != "f":
        return values.astype(np.uint8) if values.dtype.kind == "b" else values
    if (values == values.round()).all() and np.abs(values).max() < 2**31:
        return values.astype(np.int32)
    if not 0 <= values.min() <= values.max() <= 1:
        raise InputError(f"The mask {name} holds gaps or fractions. Give each pixel the number of its class.")
    return (255 * values).round().astype(np.uint8)  # as after torchvision's ToTensor


def _without_opacity(colours: Array, opacity: Array) -> Array:
    """Make what is transparent 0. Where only black or white was drawn, the opacity is the mask."""
    if opacity.min() > 0:
        return colours
    drawn = colours[opacity[..., 0] > 0]
    is_plain = not drawn.any() or (drawn == 255).all()
    return opacity if is_plain else colours * (opacity > 0)


def drawings(masks: Callable[[], Iterable[Stored]], class_list: ClassList = ()) -> list[Drawing]:
    """Return the masks of one set, which are read one at a time. If any is blurred, all are sharpened."""
    found = []
    seen: set[str] = set()
    for mask in masks():
        if _is_blurred(mask):
            return [_drawing(own, class_list) for own in _sharpened(masks())]
        found.append(_drawing(mask, class_list))
        seen |= {*found[-1].values}
        if len(seen) > IGNORED:
            raise too_many_classes(mask.name, len(seen))
    lists_colours = any(is_colour(value) for _, value in class_list)
    return found if _share_a_palette(found) and not lists_colours else [*map(_by_colour, found)]


def _share_a_palette(found: Sequence[Drawing]) -> bool:
    """Return whether the numbers are the classes. An optimiser gives each file a palette of its own."""
    pairs = {pair for own in found for pair in zip(own.values, own.colours, strict=False)}
    numbers, colours = ({pair[side] for pair in pairs} for side in (0, 1))
    is_mixed = any(not own.colours and any(map(is_colour, own.values)) for own in found)
    are_values = not any(map(is_colour, colours)) and not _is_ramp(pairs)
    is_blank = len(colours) < len(numbers) == len(pairs)  # The palette does not tell the classes apart.
    return is_blank or (len(pairs) == len(numbers) and not are_values and not is_mixed)


def _is_ramp(pairs: set[tuple[str, str]]) -> bool:
    """Return whether a palette's greys rise with its numbers, and are spread out to make those visible."""
    greys = [grey for _, grey in sorted((int(number), int(grey)) for number, grey in pairs)]
    return len(greys) > 2 and greys == sorted(greys) and greys[1] > _NOISE


def _by_colour(drawing: Drawing) -> Drawing:
    return replace(drawing, values=drawing.colours or drawing.values, colours=())


def _codes(mask: Stored) -> tuple[Array, Array]:
    """Return a number for each of its values, and each pixel's place among those."""
    values = mask.values
    if values.ndim == 2 and values.dtype == np.uint8:  # This is several times quicker than sorting.
        is_used = np.bincount(values.ravel()) > 0
        return np.flatnonzero(is_used), (np.cumsum(is_used) - 1).astype(np.uint8)[values]
    if values.ndim == 3:
        values = values.astype(np.int64) @ [1 << 16, 1 << 8, 1] + _COLOURED
    codes = np.unique(values)
    return codes, codes.searchsorted(values)


def _drawing(mask: Stored, class_list: ClassList) -> Drawing:
    codes, places = _codes(mask)
    if len(codes) > IGNORED:
        raise too_many_classes(mask.name, len(codes))
    values = [colour_value((x - _COLOURED).to_bytes(3)) if x >= _COLOURED else str(x) for x in codes.tolist()]
    colours = [] if mask.palette is None else [*map(colour_value, mask.palette[codes].tolist())]
    return Drawing(Mask.of(places), tuple(values), tuple(colours), class_list, mask.name)


def _shown(mask: Stored) -> Array:
    return mask.values if mask.palette is None else mask.palette[mask.values]


def _are_solid(places: Array) -> Array:
    """Return which values fill areas. The others lie only along edges."""
    corner = places[1:, 1:]
    is_flat = (corner == places[:-1, 1:]) & (corner == places[1:, :-1]) & (corner == places[:-1, :-1])
    totals = np.bincount(places.ravel())
    return 4 * np.bincount(corner[is_flat], minlength=len(totals)) >= totals


def _is_blurred(mask: Stored) -> bool:
    """Return whether JPEG or a smooth resizing has put values between the classes."""
    if mask.is_lossy:
        return True
    codes, places = _codes(mask)
    if len(codes) < 4:
        return False
    is_solid = _are_solid(places)
    is_between = ~is_solid & (codes > _NOISE)  # Small numbers are more likely thin classes.
    return bool(0 < is_solid.sum() < is_between.sum() > 2)


def _sharpened(masks: Iterable[Stored]) -> Iterator[Stored]:
    """Yield black and white masks as 0 and 255. Blurred masks of several classes cannot be restored."""
    is_marked = False
    for mask in masks:
        shown = np.atleast_3d(_shown(mask))
        grey = shown.max(axis=2)
        codes, places = _codes(Stored(mask.name, grey))
        is_third = _are_solid(places) & (codes > _NOISE) & (codes < 255 - _NOISE)
        is_faint = 0 < codes.max() <= _NOISE
        has_third = np.bincount(places.ravel())[is_third].sum() > 0.05 * np.count_nonzero(grey > _NOISE)
        if has_third or is_faint or codes.max() > 255 or np.ptp(shown, axis=2).max() > _NOISE:
            raise _blurred(mask.name)
        is_marked |= bool(codes.max() > 127)
        yield Stored(mask.name, (grey > 127) * np.uint8(255))
    if not is_marked:
        raise _blurred(mask.name)


def _blurred(name: str) -> InputError:
    return InputError(
        f"Masks such as {name} are blurred, by JPEG or by smooth resizing, and are not black and white, so "
        "their classes cannot be told apart. Save them as PNG, and resize them only to the nearest pixel."
    )
