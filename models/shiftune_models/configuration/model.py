"""The part of a config that says what a model reads, and how its network is built."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from shiftune_models.configuration.typed import build, optional, to_document
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.migrations.backbones import implied_kind

if TYPE_CHECKING:  # `shiftune --help` does without NumPy
    from shiftune_models.arrays import Array

FITS, FILTERS = ("shorter", "both", "longer"), ("bicubic", "bilinear", "nearest")
BESIDE = " + "  # It joins the names of backbones that act as one.


@dataclass(frozen=True)
class MissingCodes:
    """The numbers that stand for a gap in one column."""

    values: tuple[float, ...] = optional(())  # stated, or found in training
    # The usual codes, such as -9999, are gaps too below the first of these and above the second.
    bounds: tuple[float, ...] = optional(())

    def __post_init__(self) -> None:
        if len(self.bounds) not in (0, 2):
            raise InputError("The bounds of a column's missing codes must be two numbers, or none.")


@dataclass(frozen=True)
class ArrayColumn:
    """One column of an array. It is read as it is, unless float32 would damage it."""

    median: float  # fills its gaps
    missing: MissingCodes
    centre: float = optional(0.0)
    deviation: float = optional(1.0)


@dataclass(frozen=True)
class Column:
    """One input of a model that reads tables: a scaled number, or else a flag for each category."""

    name: str
    median: float = 0.0
    deviation: float = 1.0
    marks_gaps: bool = False  # with a flag of their own
    categories: tuple[str, ...] | None = None
    unit: str = optional("")  # typed beside its numbers
    length: int = optional(1)  # of the list of numbers in each cell
    is_sparse: bool = optional(False)  # mostly gaps, so a table may well have no value
    # Stored labels know their target by the repr of its columns, so a new field has to stay out of that.
    missing: MissingCodes = optional(MissingCodes(), repr=False)
    heeds_prefixes: bool = optional(False, repr=False)  # mW does not match MW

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
class Architecture:
    """How to build a library's or a factory's backbone again, so that opening a stored model needs no hub.

    A kind of input subclasses this with the keys of its own library.
    """

    library: str | None = optional(None)
    name: str | None = optional(None)
    args: dict[str, Any] | None = optional(None)  # of a factory
    mean: tuple[float, ...] | None = optional(None)  # of each channel, as the weights expect
    std: tuple[float, ...] | None = optional(None)
    width: int = optional(0)  # of its features, once it has been fetched
    # An unchecked backbone reads whole images, scaled by its stated mean and std. A fault is only a warning.
    checked: bool = True
    tokenizes: bool = optional(False)
    mixes_domains: bool = optional(False)  # its batch norms cannot keep each domain's statistics apart
    blocks: tuple[str, ...] = optional(())  # the paths of the last blocks, if only those are fine-tuned
    block_shape: tuple[int, ...] = optional(())  # of what they read
    levels: tuple[tuple[int, ...], ...] = optional(
        ()
    )  # the stride and channels of each map, if it gives maps
    parts: tuple[dict[str, Any], ...] = optional(())  # the architectures of joined backbones

    @classmethod
    def of(cls, model: "ModelConfig") -> Self:
        known = {x.name: model.architecture[x.name] for x in fields(cls) if x.name in model.architecture}
        return cast(Self, build(cls, known, "config.model.architecture"))


@dataclass(frozen=True)
class ModelConfig:
    kind: str = field(default="", kw_only=True)  # of input. If it is left out, the other fields imply it
    backbone: str
    input_shape: tuple[int, ...]  # of one sample, as its kind of input encodes it
    pretrained: bool = False
    frozen: bool = False
    teachers: tuple[str, ...] = ()
    # An `Architecture` as it is stored. Its class belongs to the kind, which opening a config cannot import.
    architecture: dict[str, Any] = field(default_factory=dict)
    weights: str | None = None  # the file that a factory's network starts from
    columns: tuple[Column, ...] = ()
    pixel_ranges: tuple[PixelRange, ...] = optional(())  # of images that are not 8-bit
    harmful_augmentations: tuple[str, ...] = optional(())  # to the source; used only where named
    # Without one, the whole image is resized bilinearly.
    framing: Framing | None = optional(None)
    joined: tuple[str, ...] = optional(())  # the frozen backbones whose features stand side by side
    # Where a listed backbone's features start among joined ones. They are all brought to one length.
    offset: int | None = optional(None)
    last_blocks: int = optional(0)  # only these are fine-tuned, on stored activations
    array_columns: tuple[ArrayColumn, ...] = optional(())  # of vectors: one for each, or one for all
    keeps_aliases: bool = optional(False)  # a faster series is thinned without a low-pass filter
    encoding: dict[str, Any] | None = optional(None)  # what any other kind measured

    def __post_init__(self) -> None:
        if not self.input_shape or not all(type(n) is int and n > 0 for n in self.input_shape):
            raise InputError("model.input_shape must list whole numbers above 0, such as [3, 224, 224].")
        if not self.kind:
            object.__setattr__(self, "kind", implied_kind(vars(self)))

    @cached_property
    def network(self) -> Architecture:
        """The part of its architecture that every kind of input shares."""
        return Architecture.of(self)

    def with_architecture(self, architecture: Architecture) -> "ModelConfig":
        return replace(self, architecture=to_document(architecture))

    @property
    def is_built_in(self) -> bool:
        return not self.architecture

    @property
    def label(self) -> str:
        """Its backbone's short name, which stays when a folder moves."""
        return BESIDE.join(Path(name).name for name in self.backbone.split(BESIDE))

    @property
    def factory(self) -> str | None:
        """The user's function that builds the backbone, as module:function."""
        return str(self.network.name) if self.network.library == "factory" else None

    @classmethod
    def joining(cls, parts: Sequence["ModelConfig"]) -> "ModelConfig":
        """Return one model of frozen backbones that read the same inputs."""
        width = sum(part.network.width for part in parts)
        return replace(
            parts[0].with_architecture(Architecture(width=width, parts=tuple(x.architecture for x in parts))),
            backbone="+".join(part.label for part in parts),
            joined=tuple(part.backbone for part in parts),
            offset=None,
        )

    def as_frozen(self) -> "ModelConfig":
        return replace(self, frozen=True, last_blocks=0)

    def parts(self) -> list["ModelConfig"]:
        """Return each joined backbone as a model of its own, or else this model."""
        if len(self.network.parts) != len(self.joined):
            raise InputError("model.joined must name one backbone for each of model.architecture.parts.")
        parts: list[ModelConfig] = []
        for name, architecture in zip(self.joined, self.network.parts, strict=True):
            offset = sum(part.network.width for part in parts)
            parts.append(replace(self, backbone=name, architecture=architecture, joined=(), offset=offset))
        return parts or [self]

    def variant(self, label: str | None) -> "ModelConfig":
        """Return the joined backbone with this label, or without a label the whole model."""
        known = {model.label: model for model in (self, *self.parts())}
        if label and label not in known:
            raise unknown_name("backbone", label, known)
        return known[label] if label else self

    @property
    def trained_shape(self) -> tuple[int, ...]:
        """What the trained network reads: the inputs, or what the fixed part of a backbone makes of them."""
        if self.frozen:
            return (self.network.width,)
        return self.network.block_shape if self.last_blocks else self.input_shape

    @property
    def has_encoder(self) -> bool:
        """Whether a frozen network or a tokenizer stands before the part that trains."""
        return self.frozen or bool(self.last_blocks) or self.network.tokenizes

    def trained_part(self, samples: "Array") -> "Array":
        """Return what the network reads of these rows. Only some learners read the other columns."""
        return self.trained_rows(samples)[:] if samples.dtype == object else self.trained_rows(samples)

    def trained_rows(self, samples: "Array") -> "Array":
        """Return `trained_part` for a caller that only takes rows of it. Sparse ones stay so until then."""
        import numpy as np

        from shiftune_models.sparse_rows import DenseView

        start = self.offset or 0
        width = self.trained_shape[0]
        if samples.dtype == object and self.network.levels:  # The means of its maps stand for a scene.
            return (
                np.stack([x[-4 * width :].view(np.float32).copy() for x in samples])
                if self.frozen
                else samples
            )
        if samples.dtype == object:
            return cast("Array", DenseView(samples, width))
        return samples[:, start : start + width] if self.frozen and samples.shape[1] > width else samples
