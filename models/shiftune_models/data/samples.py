"""What every reader gives: samples in input order. Labels are read only when asked for."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.tasks.parts import Numbering, TypedLabels

_CHUNK = 1024


class Samples(ABC):
    kind: str  # the name of its kind of input
    path: Path
    ids: list[str]
    label_form = "names"

    @abstractmethod
    def natural_shape(self) -> Shape:
        """Return the shape of a typical sample, as it is stored."""

    @abstractmethod
    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        """Yield the encoded samples, a few at a time: float32, uint8 from 0 to 255, or `ragged` bytes."""

    @abstractmethod
    def labels(self) -> list[str]:
        """Return the labels as the user typed them."""

    def fingerprint(self, model: ModelConfig) -> str:
        """Return a hash of the content. Where decoding is slow, override this to hash what is stored."""
        digest = hashlib.sha256()
        for chunk in self.chunks(model):
            for part in chunk if chunk.dtype == object else [chunk]:
                digest.update(f"{part.dtype}{part.shape}".encode() + part.tobytes())
        return digest.hexdigest()

    def positions(self) -> Sequence[int]:
        """Return the place of each among the user's rows, some of which may be no samples."""
        return range(len(self.ids))

    def numbering(self) -> Numbering:
        """Return the numbers that the input's own files give its samples and classes, if they do."""
        return Numbering()

    def check_ids(self) -> None:  # noqa: B027
        """Refuse the input if it lacks the ids that are to name predictions."""

    def only(self, kept: Array) -> "Samples":
        """Return the samples where `kept` is true."""
        return Subset(self, kept)

    def typed_labels(self) -> TypedLabels:
        return TypedLabels(self.labels(), self.path, self.label_form)

    def every_label(self) -> TypedLabels:
        """Return the labels to tell the task by. A sample of several rows has one for each."""
        return self.typed_labels()

    def labels_at(self, path: Path, classes: Sequence[str]) -> dict[str, str] | None:
        """Return the labels that were drawn on some of the samples, by id, or None if `path` is a table."""
        return None

    def groups(self) -> list[str] | None:
        """Return groups that stay on one side of the validation split. "" marks a sample between two."""
        return None

    def times(self) -> Array | None:
        """Return each sample's time, by which the latest ones are held out."""
        return None

    def weights(self) -> Array | None:
        """Return how much each labelled sample counts, or None if the input has no column of weights."""
        return None

    def without_weightless(self) -> "Samples":
        """Return these labelled samples without those whose weight is 0."""
        weights = self.weights()
        if weights is None or weights.all():
            return self
        if not weights.any():
            raise InputError(f"Every labelled row of {self.path} has the weight 0. Give some a weight.")
        return self.only(weights > 0)

    def origins(self) -> Array | None:
        """Return the number of the input that each sample is from, if there are several."""
        return None

    def parts(self) -> "Sequence[Samples]":
        """Return the inputs as their kind read them."""
        return [self]


class Joined(Samples):
    """Several inputs as one domain. An id starts with the number of its input."""

    def __init__(self, parts: Sequence[Samples], numbers: Sequence[int] = ()) -> None:
        self._parts = parts
        self._numbers = numbers or range(len(parts))
        self.kind = parts[0].kind
        self.path = Path(" and ".join(str(part.path) for part in parts))

    @cached_property
    def ids(self) -> list[str]:  # type: ignore[override]
        return [f"{number}:{name}" for number, part in enumerate(self._parts, 1) for name in part.ids]

    def parts(self) -> Sequence[Samples]:
        return [part for own in self._parts for part in own.parts()]

    def only(self, kept: Array) -> Samples:
        each = np.split(kept, np.cumsum([len(part.ids) for part in self._parts])[:-1])
        left = [n for n, own in enumerate(each) if own.any()]
        return Joined([self._parts[n].only(each[n]) for n in left], [self._numbers[n] for n in left])

    def origins(self) -> Array | None:
        return np.repeat(self._numbers, [len(part.ids) for part in self._parts])

    def natural_shape(self) -> Shape:
        return tuple(map(max, zip(*(part.natural_shape() for part in self._parts), strict=True)))

    def fingerprint(self, model: ModelConfig) -> str:
        return "".join(part.fingerprint(model) for part in self._parts)

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        has_floats = any(next(part.chunks(model)).dtype != np.uint8 for part in self._parts)
        for part in self._parts:
            for chunk in part.chunks(model):
                yield chunk / np.float32(255) if has_floats and chunk.dtype == np.uint8 else chunk

    def labels(self) -> list[str]:
        return [label for part in self._parts for label in part.labels()]

    def typed_labels(self) -> TypedLabels:
        return TypedLabels.joined([part.typed_labels() for part in self._parts], self.path)

    def labels_at(self, path: Path, classes: Sequence[str]) -> dict[str, str] | None:
        if path.is_dir() or path.suffix.lower() == ".json":
            raise InputError(f"{path} cannot be matched by name to several targets. Put those in one folder.")
        return None

    def groups(self) -> list[str] | None:
        found = [part.groups() for part in self._parts]
        return [name for own in found for name in own or ()] if all(found) else None

    def times(self) -> Array | None:
        found = [times for times in (part.times() for part in self._parts) if times is not None]
        return np.concatenate(found) if len(found) == len(self._parts) else None

    def weights(self) -> Array | None:
        each = [part.weights() for part in self._parts]
        found = [own for own in each if own is not None]
        lacking = [part.path for part, own in zip(self._parts, each, strict=True) if own is None]
        if found and lacking:
            raise InputError(f"{lacking[0]} lacks data.weight_column, which the other inputs have. Add it.")
        return np.concatenate(found) if found else None


class Subset(Samples):
    def __init__(self, whole: Samples, kept: Array) -> None:
        self._whole = whole
        self._kept = kept
        self.kind, self.path = whole.kind, whole.path
        self.ids = list(compress(whole.ids, kept))

    def parts(self) -> Sequence[Samples]:
        return self._whole.parts()

    def natural_shape(self) -> Shape:
        return self._whole.natural_shape()

    def fingerprint(self, model: ModelConfig) -> str:
        return self._whole.fingerprint(model) + hashlib.sha256(self._kept.tobytes()).hexdigest()

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        start = 0
        for chunk in self._whole.chunks(model):
            kept = self._kept[start : start + len(chunk)]
            start += len(chunk)
            if kept.any():
                yield chunk[kept]

    def labels(self) -> list[str]:
        return list(compress(self._whole.labels(), self._kept))

    def typed_labels(self) -> TypedLabels:
        typed = self._whole.typed_labels()
        texts, decimals = (list(compress(x, self._kept)) for x in (typed.texts, typed.decimals))
        return TypedLabels(texts, self.path, typed.form, decimals, list(compress(typed.rows, self._kept)))

    def groups(self) -> list[str] | None:
        groups = self._whole.groups()
        return groups and list(compress(groups, self._kept))

    def times(self) -> Array | None:
        times = self._whole.times()
        return None if times is None else times[self._kept]

    def weights(self) -> Array | None:
        weights = self._whole.weights()
        return None if weights is None else weights[self._kept]


Opened = Mapping[str, Samples]  # by role


def leading_role(opened: Mapping[str, object]) -> str:
    """Return the role of the data that the task and the encoding are fitted to."""
    return "source" if "source" in opened else "target_train"


class ArraySamples(Samples):
    def __init__(self, file: ArrayFile, x: Array) -> None:
        self.file, self.path = file, file.path
        self._x = x
        self.ids = [str(row) for row in range(len(x))]

    def natural_shape(self) -> Shape:
        return self._x.shape[1:]

    def fingerprint(self, model: ModelConfig) -> str:
        digest = hashlib.sha256(f"{self._x.dtype}{self._x.shape}".encode())
        for chunk in ArraySamples.chunks(self, model):
            digest.update(chunk.tobytes())
        return digest.hexdigest()

    def chunks(self, model: ModelConfig) -> Iterator[Array]:
        return (self._x[start : start + _CHUNK] for start in range(0, len(self._x), _CHUNK))

    def labels(self) -> list[str]:
        labels, self.label_form = self.file.labels()
        return labels

    def weights(self) -> Array | None:
        return self.file.weights()
