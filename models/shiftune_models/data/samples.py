"""What every reader gives: samples in input order. Labels are read only when asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from shiftune_models.data.pixels import Array, Shape


class Samples(ABC):
    path: Path
    ids: list[str]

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


def describe_shape(shape: Shape) -> str:
    return f"vectors of {shape[0]} values" if len(shape) == 1 else "images"
