"""Making batches for a user's own model, and telling whether two look alike."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.typed import build
from shiftune_models.data.batches import to_float
from shiftune_models.errors import InputError, first_words
from shiftune_models.inputs.images.decoding import decode, read_orientation
from shiftune_models.inputs.images.pixels import resized
from shiftune_models.inputs.images.ranges import scaled
from shiftune_models.nets.calling import Batch, Pictures, has_items, leaves, like_tuple, rows_in
from shiftune_models.tasks.maps import Size

Transform = Callable[[Any], Any]  # of one sample: a PIL image, a text or a tensor

TEXT = "str"
_FEWEST_COMPARED, _MOST_VALUES = 16, 1_000_000
_MOST_MOVED = 0.35  # a share of the range. The usual ways to normalise images move an end by over 0.4 of it
_MOST_SHIFTED = 3  # a factor
_SMALL_SIDE = 96
_NO_RANGES = ModelConfig("", (1,))


@dataclass(frozen=True)
class Look:
    """The form and the scale of a model's inputs. They are those of the first tensor of a batch."""

    dtype: str = TEXT
    shape: tuple[int, ...] = ()  # of one sample. A side of 0 may have any length.
    low: float = 0.0  # Nine in ten values lie between these two, where enough floats were seen.
    high: float = 0.0
    keys: tuple[str, ...] = ()  # of a batch that is a mapping
    items: int = 0  # of a batch that is a tuple
    columns: tuple[str, ...] = ()  # of a table

    @classmethod
    def of(cls, batch: Batch, fewest: int = _FEWEST_COMPARED) -> Self:
        items = len(batch) if has_items(batch) else 0
        inputs = batch[0] if items else batch
        keys = tuple(inputs) if isinstance(inputs, Mapping) else ()
        tensors = leaves(inputs)
        if not tensors:
            return cls(keys=keys, items=items)
        first = max(tensors, key=lambda values: values.ndim > 1).detach()  # An index may come before it.
        low = high = 0.0
        if first.is_floating_point() and rows_in(batch) >= fewest:
            values = first[: max(_MOST_VALUES // first[0].numel(), _FEWEST_COMPARED)].float().cpu().numpy()
            low, high = np.nanquantile(values, [0.05, 0.95]).tolist()
        shape = (len(first), 0, 0) if isinstance(inputs, Pictures) else tuple(first.shape[1:])
        return cls(str(first.dtype).removeprefix("torch."), shape, low, high, keys, items)

    @classmethod
    def of_scenes(cls, batches: Sequence[Batch]) -> "Look":
        """Return the look that covers these batches, of one picture each."""
        looks = [cls.of(batch, 1) for batch in batches]
        shape = looks[0].shape if len({x.shape for x in looks}) == 1 else (looks[0].shape[0], 0, 0)
        return replace(looks[0], shape=shape, low=min(x.low for x in looks), high=max(x.high for x in looks))

    @classmethod
    def stored_in(cls, model: ModelConfig) -> "Look":
        look: Look = build(cls, model.encoding or {}, "config.model.encoding")
        return look

    @property
    def holds_floats(self) -> bool:
        return "float" in self.dtype

    def at_one_size(self) -> "Look":
        """Return it with a small length for each free side."""
        return replace(self, shape=tuple(side or _SMALL_SIDE for side in self.shape))

    def __str__(self) -> str:
        if self.dtype == TEXT:
            return "texts"
        scale = f", mostly from {self.low:.3g} to {self.high:.3g}" if self.low < self.high else ""
        shape = str(self.shape).replace(", 0", ", any")
        return f"{self.dtype} of shape {shape}{scale}"

    def has_form_of(self, other: "Look") -> bool:
        """Return whether the forms match. Tokens and sequences may differ in length, and others may not."""
        if (self.dtype == TEXT, self.holds_floats) != (other.dtype == TEXT, other.holds_floats):
            return False
        if len(self.shape) != len(other.shape):
            return False
        if len(self.shape) == 2 and any(np.equal(self.shape, other.shape)):
            return True
        sides = zip(self.shape, other.shape, strict=True)
        return all(ours == theirs or not ours * theirs for ours, theirs in sides) or not self.holds_floats

    def has_scale_of(self, other: "Look") -> bool:
        ranges = self.high - self.low, other.high - other.low
        moved = max(abs(self.low - other.low), abs(self.high - other.high))
        return not min(ranges) or moved <= _MOST_MOVED * max(ranges)

    def is_near(self, other: "Look") -> bool:
        """Return whether a real shift could explain the scales. Unlike pixels, measurements can move far."""
        sizes = [max(-look.low, look.high) for look in (self, other)]
        is_same_size = len(self.shape) != 3 and max(sizes) <= _MOST_SHIFTED * min(sizes)
        return is_same_size or self.has_scale_of(other)


def in_form(batch: Batch, form: Look | None) -> Batch:
    """Return the inputs in the tuple or the mapping that `form` has, so that one `forward` reads them all."""
    if form is None or (has_items(batch) and len(batch) == form.items):
        return batch
    items = [item for item in batch if item is not None] if has_items(batch) else [batch]
    if len(form.keys) == 1 and not isinstance(items[0], Mapping):
        items[0] = {form.keys[0]: items[0]}
    if form.items or len(items) > 1:
        return (*items, *[None] * (form.items - len(items)))
    return items[0]


def collate(samples: Sequence[Any]) -> Batch:
    """Stack samples as torch does, but take images and lists of numbers too, and pad sequences with 0."""
    first = samples[0]
    if isinstance(first, str) or first is None:
        return list(samples)
    if isinstance(first, Mapping):
        return {key: _collate_part([sample[key] for sample in samples]) for key in first}
    if isinstance(first, tuple) or (isinstance(first, list) and leaves(first)):
        return like_tuple(first, [_collate_part(items) for items in zip(*samples, strict=True)])
    return padded([as_tensor(sample)[None] for sample in samples])


def _collate_part(items: Sequence[Any]) -> Batch:
    """Boxes stay in a dict for each picture, as detectors take them."""
    return list(items) if isinstance(items[0], Mapping) and "boxes" in items[0] else collate(items)


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    if isinstance(values, Image.Image):
        pixels = np.array(values if values.mode == "L" else values.convert("RGB"))
        return to_float(torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1)))
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise InputError(
            f"Cannot make a tensor of a {type(values).__name__}. Give a DataLoader with a collate_fn."
        )
    return torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array.copy())


def padded(batches: Sequence[Tensor]) -> Tensor:
    """Join batches. Where their samples differ in size, zeros follow the smaller ones."""
    shapes = {batch.shape[1:] for batch in batches}
    if len(shapes) == 1:
        return torch.cat(list(batches))
    whole = batches[0].new_zeros(sum(map(len, batches)), *map(max, *shapes))
    for batch, place in zip(batches, whole.split([*map(len, batches)]), strict=True):
        place[tuple(map(slice, batch.shape))] = batch
    return whole


def prepared(values: Array, look: Look | None, transform: Transform | None) -> Batch:
    """Return a batch of samples from files, as near to `look` as resizing and a change of type bring them.

    `values` holds numbers, or else texts or the paths of images.
    """
    are_ready = values.dtype.kind == "f" and values.ndim == 4  # No transform of images reads floats.
    if transform and not are_ready:
        try:
            results = [transform(_for_transform(sample, look)) for sample in values]
        except InputError:
            raise
        except Exception as error:  # the user's own code
            raise InputError(f"`transform` failed ({type(error).__name__}: {first_words(error)}).") from error
        return collate([_one_sample(result) for result in results])
    if isinstance(values[0], str):
        return list(values)
    if is_image(values[0]):
        images = [_pixels(sample) for sample in values]
        shape = _image_shape(look) or images[0].shape
        fitted = (resized(x[None], shape if all(shape) else (shape[0], *x.shape[1:])) for x in images)
        batch = padded([to_float(torch.from_numpy(image)) for image in fitted])
    else:
        batch = as_tensor(values)
    return _conformed(batch, look) if look and look.dtype != TEXT else batch


def is_image(sample: Any) -> bool:
    is_bytes = isinstance(sample, np.ndarray) and sample.dtype == np.uint8
    return isinstance(sample, Path) or (is_bytes and sample.ndim in (2, 3))


def own_size(sample: Path | Array) -> Size:
    """Return the height and the width of an upright picture, before any transform."""
    if isinstance(sample, Path):
        return read_orientation(sample)[1]
    height, width = (_pixels(sample) if is_image(sample) else sample).shape[-2:]
    return height, width


def _pixels(sample: Path | Array) -> Array:
    """Return an image with its channels first."""
    if isinstance(sample, Path):
        return scaled(decode(sample).values, _NO_RANGES)
    image = np.atleast_3d(sample)
    return image.transpose(2, 0, 1) if image.shape[2] in (1, 3) else image


def _image_shape(look: Look | None) -> Shape | None:
    return look.shape if look and len(look.shape) == 3 and look.shape[0] in (1, 3) else None


def _for_transform(sample: Any, look: Look | None) -> Any:
    if isinstance(sample, str):
        return sample
    if not is_image(sample):
        return as_tensor(sample)
    pixels = _pixels(sample)
    pixels = pixels if pixels.dtype == np.uint8 else (255 * pixels.clip(0, 1)).round().astype(np.uint8)
    channels = (_image_shape(look) or pixels.shape)[0]
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return image.convert("L" if channels == 1 else "RGB")


def _one_sample(result: Any) -> Any:
    """Unwrap the batch of one that a tokenizer gives when it is asked for tensors."""
    if not isinstance(result, Mapping):
        return result
    return {key: x[0] if np.ndim(x) > 1 and len(x) == 1 else x for key, x in result.items()}


def _conformed(batch: Tensor, look: Look) -> Tensor:
    shape = tuple(batch.shape[1:])
    if len(shape) == 3 and shape != look.shape and (shape[2], *shape[:2]) == look.shape:
        batch = batch.permute(0, 3, 1, 2)
    elif math.prod(shape) == math.prod(look.shape) and len(shape) != len(look.shape):
        batch = batch.reshape(-1, *look.shape)
    is_exact = look.holds_floats or not batch.is_floating_point() or batch.equal(batch.round())
    return batch.to(getattr(torch, look.dtype)) if is_exact else batch
