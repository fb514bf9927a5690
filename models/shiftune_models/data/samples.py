"""What every reader gives: samples in input order. Labels are read only when asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from shiftune_models.config import Column
from shiftune_models.data.pixels import Array, Shape
from shiftune_models.errors import InputError


class Samples(ABC):
    path: Path
    ids: list[str]
    columns: tuple[Column, ...] = ()  # how a table's rows become vectors

    @abstractmethod
    def natural_shape(self) -> Shape:
        """(channels, height, width) of a typical image, or (features,)."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the stored content that is cheaper than decoding it."""

    @abstractmethod
    def chunks(self, shape: Shape) -> Iterator[Array]:
        """The samples fitted to `shape`, a few at a time: uint8 pixels, or float32 values."""

    @abstractmethod
    def labels(self) -> list[str]:
        """Each sample's class name."""

    def groups(self) -> list[str] | None:
        """Samples of one group stay on one side of the validation split."""
        return None

    def times(self) -> Array | None:
        """The latest samples are the ones held out."""
        return None

    def check_fits(self, shape: Shape) -> None:
        if (own := describe_shape(self.natural_shape())) != describe_shape(shape):
            raise InputError(
                f"{self.path} holds {own}, but the model reads {describe_shape(shape)}. Give the same kind "
                "of data everywhere."
            )


class Joined(Samples):
    """Several inputs as one domain. An id starts with the number of its input."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        self._parts, self.columns = parts, parts[0].columns
        self.path = Path(" and ".join(str(part.path) for part in parts))
        self.ids = [f"{number}:{name}" for number, part in enumerate(parts, 1) for name in part.ids]
        for part in parts[1:]:
            part.check_fits(parts[0].natural_shape())

    def natural_shape(self) -> Shape:
        return tuple(map(max, zip(*(part.natural_shape() for part in self._parts), strict=True)))

    def fingerprint(self) -> str:
        return "".join(part.fingerprint() for part in self._parts)

    def chunks(self, shape: Shape) -> Iterator[Array]:
        has_floats = any(next(part.chunks(shape)).dtype != np.uint8 for part in self._parts)
        for part in self._parts:
            for chunk in part.chunks(shape):
                yield chunk / np.float32(255) if has_floats and chunk.dtype == np.uint8 else chunk

    def labels(self) -> list[str]:
        return [label for part in self._parts for label in part.labels()]

    def groups(self) -> list[str] | None:
        found = [part.groups() for part in self._parts]
        return [name for own in found for name in own or ()] if all(found) else None

    def times(self) -> Array | None:
        found = [times for part in self._parts if (times := part.times()) is not None]
        return np.concatenate(found) if len(found) == len(self._parts) else None


def describe_shape(shape: Shape) -> str:
    return f"vectors of {shape[0]} values" if len(shape) == 1 else "images"
