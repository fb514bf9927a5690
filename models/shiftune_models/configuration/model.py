"""The part of a config that says what a model reads, and how its network is built."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from shiftune_models.configuration.versions import since_version_2, since_version_3
from shiftune_models.errors import InputError, unknown_name

if TYPE_CHECKING:  # `shiftune --help` does without NumPy
    from shiftune_models.arrays import Array

FITS, FILTERS = ("shorter", "both", "longer"), ("bicubic", "bilinear", "nearest")


@dataclass(frozen=True)
class MissingCodes:
    """The numbers that stand for a gap in one column."""

    values: tuple[float, ...] = since_version_3(())  # stated, or found in training
    # The usual codes, such as -9999, are gaps too below the first of these and above the second.
    bounds: tuple[float, ...] = since_version_3(())

    def __post_init__(self) -> None:
        if len(self.bounds) not in (0, 2):
            raise InputError("The bounds of a column's missing codes must be two numbers, or none.")


@dataclass(frozen=True)
class ArrayColumn:
    """One column of an array. It is read as it is, unless float32 would damage it."""

    median: float  # fills its gaps
    missing: MissingCodes
    centre: float = since_version_3(0.0)
    deviation: float = since_version_3(1.0)


@dataclass(frozen=True)
class Column:
    """One input of a model that reads tables: a scaled number, or else a flag for each category."""

    name: str
    median: float = 0.0
    deviation: float = 1.0
    marks_gaps: bool = False  # with a flag of their own
    categories: tuple[str, ...] | None = None
    unit: str = since_version_2("")  # typed beside its numbers
    length: int = since_version_2(1)  # of the list of numbers in each cell
    is_sparse: bool = since_version_2(False)  # mostly gaps, so a table may well have no value
    # Stored labels know their target by the repr of its columns, so a new field has to stay out of that.
    missing: MissingCodes = field(default=MissingCodes(), repr=False, metadata={"version": 3})
    heeds_prefixes: bool = field(default=False, repr=False, metadata={"version": 3})  # mW does not match MW

    @property
    def width(self) -> int:
        return self.length + self.marks_gaps if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class PixelRange:
    """The values that are black and white, in images of one type of number."""

    dtype: str
    black: float
    white: float

    def __post_init__(self) -> None:
        if not self.black < self.white:
            raise InputError("In model.pixel_ranges, white must be above black.")


@dataclass(frozen=True)
class Framing:
    """How a library brings an image to a network's square: it resizes, and then keeps the centre."""

    fit: str  # the side that is resized to `zoom` times the square's: shorter, longer or both
    zoom: float
    filter: str
    rounds_down: bool = False  # an odd margin. Otherwise it rounds to even
    fill: tuple[float, ...] = (0.0, 0.0, 0.0)  # the colour around an image that leaves room, from 0 to 1

    def __post_init__(self) -> None:
        for key, known in (("fit", FITS), ("filter", FILTERS)):
            if getattr(self, key) not in known:
                raise unknown_name(f"model.framing.{key}", getattr(self, key), known)
        if not 0.1 <= self.zoom <= 10 or len(self.fill) != 3:
            raise InputError("model.framing needs a zoom from 0.1 to 10, and three values of fill.")


@dataclass(frozen=True)
class ModelConfig:
    backbone: str
    input_shape: tuple[int, ...]  # of one sample, as its kind of input encodes it
    pretrained: bool = False
    frozen: bool = False
    teachers: tuple[str, ...] = ()
    # How to rebuild a library's backbone, so that opening a stored model needs no hub. Empty for built-ins.
    architecture: dict[str, Any] = field(default_factory=dict)
    weights: str | None = None  # the file that a factory's network starts from
    columns: tuple[Column, ...] = ()
    pixel_ranges: tuple[PixelRange, ...] = since_version_2(())  # of images that are not 8-bit
    harmful_augmentations: tuple[str, ...] = since_version_2(())  # to the source; used only where named
    # Without one, the whole image is resized bilinearly.
    framing: Framing | None = since_version_2(None)  # noqa: RUF009
    joined: tuple[str, ...] = since_version_2(())  # the frozen backbones whose features stand side by side
    # Of a backbone from a list: where its features start among joined ones. They are brought to one length.
    offset: int | None = since_version_2(None)
    last_blocks: int = since_version_2(0)  # only these are fine-tuned, on stored activations
    array_columns: tuple[ArrayColumn, ...] = since_version_3(())  # of vectors: one for each, or one for all
    keeps_aliases: bool = since_version_3(False)  # a faster series is thinned without a low-pass filter

    @property
    def label(self) -> str:
        """Its backbone's short name, which stays when a folder moves."""
        return Path(self.backbone).name

    @classmethod
    def joining(cls, parts: Sequence["ModelConfig"]) -> "ModelConfig":
        """They read the same inputs."""
        own = [part.architecture for part in parts]
        return replace(
            parts[0],
            backbone="+".join(part.label for part in parts),
            architecture={"parts": own, "width": sum(each["width"] for each in own), "checked": True},
            joined=tuple(part.backbone for part in parts),
            offset=None,
        )

    def as_frozen(self) -> "ModelConfig":
        return replace(self, frozen=True, last_blocks=0)

    def parts(self) -> list["ModelConfig"]:
        """Each joined backbone as a model of its own, or else this one."""
        own = self.architecture.get("parts", [])
        if len(own) != len(self.joined):
            raise InputError("model.joined must name one backbone for each of model.architecture.parts.")
        offsets = itertools.accumulate((each["width"] for each in own), initial=0)
        return [
            replace(self, backbone=name, architecture=architecture, joined=(), offset=offset)
            for name, architecture, offset in zip(self.joined, own, offsets, strict=False)
        ] or [self]

    def variant(self, label: str | None) -> "ModelConfig":
        """One of the joined backbones, or all of them."""
        known = {model.label: model for model in (self, *self.parts())}
        if label and label not in known:
            raise unknown_name("backbone", label, known)
        return known[label] if label else self

    @property
    def predates_checks(self) -> bool:
        """Its backbone was fetched before backbones were checked, and has to read images as it did then."""
        return "width" in self.architecture and not self.architecture.get("checked")

    @property
    def factory(self) -> str | None:
        """The user's function that builds the backbone, as module:function."""
        return str(self.architecture.get("name")) if self.architecture.get("library") == "factory" else None

    def __post_init__(self) -> None:
        if not self.input_shape or not all(type(n) is int and n > 0 for n in self.input_shape):
            raise InputError("model.input_shape must list whole numbers above 0, such as [3, 224, 224].")

    @property
    def trained_shape(self) -> tuple[int, ...]:
        """What the trained network reads: the inputs, or what the fixed part of a backbone makes of them."""
        if self.frozen:
            return (self.architecture["width"],)
        return tuple(self.architecture["block_shape"]) if self.last_blocks else self.input_shape

    @property
    def has_encoder(self) -> bool:
        """Something fixed, and stored with the model, stands before it: a frozen backbone, or a tokenizer."""
        return self.frozen or bool(self.last_blocks or self.architecture.get("tokenizes"))

    def trained_part(self, samples: "Array") -> "Array":
        """A frozen backbone's features may stand beside others, which only some learners read."""
        return self.trained_rows(samples)[:] if samples.dtype == object else self.trained_rows(samples)

    def trained_rows(self, samples: "Array") -> "Array":
        """Return `trained_part` for a caller that only takes rows of it. Sparse ones stay so until then."""
        from shiftune_models.sparse_rows import DenseView

        start, width = self.offset or 0, self.trained_shape[0]
        if samples.dtype == object:
            return cast("Array", DenseView(samples, width))
        return samples[:, start : start + width] if self.frozen and samples.shape[1] > width else samples
