"""Labels as boxes: the one text that every format is turned into, and its classes."""

import json
import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed, unknown_name, warn_once
from shiftune_models.io.spellings import name_finder
from shiftune_models.tasks.detection.boxes import Boxes, areas, as_array
from shiftune_models.tasks.maps import Size
from shiftune_models.tasks.parts import LabelReading, Labels, TypedLabels

logger = logging.getLogger(__name__)

DECIMALS = 2  # of a pixel. COCO keeps as many.
_SMALLEST_OBJECT = 24  # pixels
_START = '{"boxes":'


class NamedBox(NamedTuple):
    name: str
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Annotation:
    """A picture's label with its classes by name, so that it means the same without the file it came from."""

    size: Size
    boxes: Sequence[NamedBox]
    crowds: Sequence[NamedBox] = ()
    category_ids: Mapping[str, int | str] = field(default_factory=dict)  # that the user's files give classes

    def text(self) -> str:
        """Return one text for the same boxes, whatever their order and the last digits of their numbers."""
        document = {"boxes": _rounded(self.boxes), "size": [*map(int, self.size)]}
        document |= {"crowds": _rounded(self.crowds)} if self.crowds else {}
        ids = {
            _tidy(name): self.category_ids[name] for name in sorted(self.names() & self.category_ids.keys())
        }
        return json.dumps(document | ({"ids": ids} if ids else {}), separators=(",", ":"))

    @classmethod
    def of(cls, text: str, where: object) -> "Annotation":
        try:
            document = json.loads(text)
            height, width = map(int, document["size"])
            boxes, crowds = (
                [NamedBox(str(name), *map(float, corners)) for name, *corners in own]
                for own in (document["boxes"], document.get("crowds", ()))
            )
            return cls((height, width), boxes, crowds, document.get("ids", {}))
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"{where} has the label {text[:40]!r}, and detection needs boxes. Give a folder of pictures "
                "with COCO's annotations.json, YOLO's text files or Pascal VOC's XML files."
            ) from None

    def names(self) -> set[str]:
        return {box.name for box in (*self.boxes, *self.crowds)}


def _tidy(name: str) -> str:
    """Return it with plain spaces, and with accents as all systems but macOS store them."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _rounded(boxes: Iterable[NamedBox]) -> list[Any]:
    return sorted(
        [_tidy(name), *(round(float(x), DECIMALS) + 0.0 for x in corners)] for name, *corners in boxes
    )


def annotations(typed: TypedLabels) -> list[Annotation]:
    return [Annotation.of(text, typed.path) for text in typed.texts]


class BoxReading(LabelReading):
    def claims(self, typed: TypedLabels, surely: bool) -> bool:
        return any(text.startswith(_START) for text in typed.texts)


@dataclass(frozen=True)
class BoxLabels(Labels):
    """A picture's stratum is the rarest class that it holds, so that a split leaves none out of training."""

    classes: tuple[str, ...]
    pictures: tuple[int, ...] = ()  # how many of the training pictures hold each class
    category_ids: tuple[int | str, ...] = ()  # that the source gives each class, if it numbers them

    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        every = self._by_name(annotations(typed))
        find = name_finder(self.classes, by_value=False)
        found = {box.name: find(box.name) for own in every for box in own.boxes}
        unknown = sorted(name for name, number in found.items() if number is None)
        if unknown and (for_training or len(unknown) == len(found)):
            raise InputError(
                f"{typed.path} has boxes of classes that the source lacks: {listed(unknown)}. The source's "
                f"are {listed(self.classes)}. Classes match by name: use the same names in both."
            )
        if unknown:
            logger.warning(
                "%s has boxes of classes that the source lacks, which count as missed: %s.",
                *(typed.path, listed(unknown)),
            )
        return as_array(_numbered(own, (*self.classes, *unknown)) for own in every)

    def read(self, text: str, where: str, decimal: str = ".") -> Boxes:
        (own,) = self._by_name([Annotation.of(text, where)])
        find = name_finder(self.classes, by_value=False)
        for box in own.boxes:
            if find(box.name) is None:
                raise InputError(f"{where}: {unknown_name('class', box.name, self.classes)}")
        return _numbered(own, self.classes)

    def _by_name(self, every: list[Annotation]) -> list[Annotation]:
        """Name boxes that have only numbers, as the source's files name those numbers."""
        known = dict(zip(map(str, self.category_ids), self.classes, strict=False))
        names = {x: known.get(str(own.category_ids.get(x))) for own in every for x in own.names()}
        are_numbers = all(map(str.isdecimal, names)) and not any(map(str.isdecimal, self.classes))
        if not (names and are_numbers and all(names.values())):
            return every
        pairs = ", ".join(f"{number} for {name!r}" for number, name in sorted(names.items()))
        warn_once(f"Some boxes have numbers and no names. Going by the source's numbers, they have {pairs}.")

        def renamed(boxes: Sequence[NamedBox]) -> list[NamedBox]:
            return [box._replace(name=str(names[box.name])) for box in boxes]

        return [Annotation(own.size, renamed(own.boxes), renamed(own.crowds)) for own in every]

    def write(self, label: Boxes) -> str:
        boxes = self.named(label.classes, label.corners)
        return Annotation(label.size, boxes, self.named(label.crowd_classes, label.crowds)).text()

    def named(self, classes: Array, corners: Array) -> list[NamedBox]:
        """Return boxes by name. A class that the source lacks has only its number."""
        names = (self.classes[n] if n < len(self.classes) else f"class {n}" for n in classes.tolist())
        return [NamedBox(name, *own) for name, own in zip(names, corners.tolist(), strict=True)]

    @property
    def strata(self) -> tuple[str, ...]:
        return (*self.classes, "no object")

    def stratify(self, labels: Array) -> Array:
        empty = len(self.classes)
        rarest_first = np.argsort(self.pictures or [0] * empty, kind="stable").tolist()
        held = ({*own.classes.tolist()} for own in labels)
        return np.array([next((n for n in rarest_first if n in own), empty) for own in held], int)

    def least_side(self, labels: Array) -> float:
        """Return the longer side to which pictures can shrink before a tenth of the boxes are too small."""
        shares = np.concatenate([np.sqrt(areas(own.corners)) / max(own.size) for own in labels])
        return float(_SMALLEST_OBJECT / np.quantile(shares, 0.1)) if len(shares) else 0.0

    def describe(self, labels: Array) -> str:
        counts = np.bincount(np.concatenate([own.classes for own in labels]), minlength=len(self.classes))
        empty = sum(not len(own.classes) for own in labels)
        if len(counts) == 1:
            boxes = f"It has {counts[0]:,} boxes of the one class {self.classes[0]!r}."
        else:
            names = listed(self.classes, 5)
            boxes = (
                f"Its {len(counts)} classes ({names}) have {counts.min():,} to {counts.max():,} boxes each."
            )
        return boxes + f" {empty:,} of its pictures hold no object." * bool(empty)


def _numbered(own: Annotation, classes: tuple[str, ...]) -> Boxes:
    """Return its boxes, sorted. A crowd of a class that has no boxes anywhere plays no part."""
    find = name_finder(classes, by_value=False)

    def table(boxes: Iterable[NamedBox]) -> tuple[Array, Array]:
        rows = sorted((find(name), *corners) for name, *corners in boxes if find(name) is not None)
        values = np.array(rows, np.float64).reshape(-1, 5)
        return values[:, 1:], values[:, 0].astype(np.int64)

    return Boxes(own.size, *table(own.boxes), np.ones(len(own.boxes), np.float32), *table(own.crowds))
