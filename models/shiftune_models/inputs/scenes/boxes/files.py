"""What all formats share: each picture has one entry, and its boxes lie within it."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from shiftune_models.errors import InputError, listed, warn_once
from shiftune_models.inputs.images.decoding import read_orientation
from shiftune_models.inputs.scenes.boxes.pairing import Pictures
from shiftune_models.tasks.detection.labels import DECIMALS, Annotation, NamedBox
from shiftune_models.tasks.maps import Size
from shiftune_models.tasks.parts import Numbering

logger = logging.getLogger(__name__)

_ROUNDING_PIXELS, _ROUNDING_SHARE = 1.5, 0.002  # A box may stick out by the larger of these.


@dataclass(frozen=True)
class Entry:
    """What a label file says of one picture."""

    name: str  # of the picture or of its label file, with folders
    where: str  # for messages
    boxes: list[NamedBox] = field(default_factory=list)
    crowds: list[NamedBox] = field(default_factory=list)
    size: Size | None = None  # that the file states
    category_ids: Mapping[str, int | str] = field(default_factory=dict)
    image_id: int | str | None = None

    def moved(self, move: Callable[[NamedBox], Sequence[float]]) -> "Entry":
        boxes, crowds = ([NamedBox(x.name, *move(x)) for x in own] for own in (self.boxes, self.crowds))
        return replace(self, boxes=boxes, crowds=crowds)


@dataclass(frozen=True)
class BoxFiles(ABC):
    """The label files of the pictures beneath `root`. Nothing is read until it is asked for."""

    task: ClassVar[str] = "detection"
    description: ClassVar[str]
    form: ClassVar[str]  # of a box, for messages
    empty_cure: ClassVar[str]  # how to say that a picture holds nothing

    root: Path
    pictures: Sequence[str]  # their paths from the root
    label_files: Sequence[Path]
    base: Path  # the data set's folder, which is the root or lies above it

    @property
    def files(self) -> Sequence[Path]:
        """Return every file that is read."""
        return self.label_files

    @abstractmethod
    def entries(self) -> list[Entry]: ...

    def in_pixels(self, entries: dict[str, Entry], sizes: Mapping[str, Size]) -> dict[str, Entry]:
        """Return each picture's entry in pixels that count from 0."""
        return entries

    def numbering(self) -> Numbering:
        """Return the numbers that the files give the pictures and the classes."""
        return Numbering()

    def check_forgotten(self, names: Sequence[str]) -> None:
        """Refuse pictures without an entry, since they may be either empty or unlabelled."""
        raise InputError(
            f"{len(names):,} of the pictures in {self.root} are missing from its labels, {self.description}: "
            f"{listed(names, 5)}. Label them, move them out, or give the folder of the labelled ones. "
            f"If one holds no object, {self.empty_cure}."
        )

    def read(self, sizes: Mapping[str, Size]) -> list[str]:
        """Return the label of each of these pictures, whose upright sizes are given."""
        texts = self.read_some(sizes)
        forgotten = [name for name in sizes if name not in texts]
        if forgotten:
            self.check_forgotten(forgotten)
        return [texts.get(name) or Annotation(size, ()).text() for name, size in sizes.items()]

    def read_some(self, sizes: Mapping[str, Size]) -> dict[str, str]:
        """Return the labels of those of these pictures that have one."""
        paired, orphans = self.paired(self.entries())
        if orphans:
            raise InputError(
                f"{len(orphans):,} labels have no picture in {self.root}, such as {orphans[0].where}. Add "
                "the pictures, or remove their labels."
            )
        entries = self.in_pixels({name: paired[name] for name in sizes if name in paired}, sizes)
        entries = self._upright(entries, sizes)
        every = [box for own in entries.values() for box in own.boxes]
        if every and max(max(box.right, box.bottom) for box in every) <= _ROUNDING_PIXELS:
            raise InputError(f"No box of {self.root} is over a pixel in size. Give each as {self.form}.")
        labels = {name: checked(own, sizes[name], self.form) for name, own in entries.items()}
        flat = [own.where for name, own in entries.items() if len(labels[name].boxes) < len(own.boxes)]
        if flat:
            count = len(every) - sum(len(own.boxes) for own in labels.values())
            logger.warning("%d boxes have no area and are left out, such as one in %s.", count, flat[0])
        return {name: own.text() for name, own in labels.items()}

    def paired(self, entries: Sequence[Entry]) -> tuple[dict[str, Entry], list[Entry]]:
        """Return each picture's entry, and the entries that have no picture."""
        above = self.root.relative_to(self.base) if self.root.is_relative_to(self.base) else Path()
        names = {(above / name).as_posix(): name for name in self.pictures}
        pictures = Pictures(names)
        found = [(*pictures.find(own.name, own.where), own) for own in entries]
        best: dict[str, tuple[int, Entry]] = {}
        orphans = []
        for path, likeness, own in sorted(found, key=lambda each: -each[1]):
            most, first = best.setdefault(names[path], (likeness, own)) if path else (math.inf, own)
            if likeness < most:
                orphans.append(own)
            elif sorted(first.boxes) != sorted(own.boxes):
                raise InputError(f"{first.where} and {own.where} give {path} different boxes. Keep one.")
        return {name: own for name, (_, own) in best.items()}, orphans

    def _upright(self, entries: dict[str, Entry], sizes: Mapping[str, Size]) -> dict[str, Entry]:
        """Turn the boxes as the pictures are turned, if stated sizes show that their tool ignored EXIF."""
        files = {name: self.root / name for name in entries}  # An array's pictures are no files.
        orientations = {name: read_orientation(x)[0] if x.is_file() else 1 for name, x in files.items()}
        if all(own.size in (None, sizes[name]) for name, own in entries.items()):
            tagged = [name for name, own in orientations.items() if 1 < own <= 8]
            sideways = [name for name in tagged if orientations[name] > 4]
            if tagged and not any(entries[x].size == sizes[x] != sizes[x][::-1] for x in sideways):
                warn_once(
                    f"{len(tagged):,} pictures in {self.root}, such as {tagged[0]}, are turned by an EXIF "
                    "tag. Their boxes are taken to be drawn on the upright picture. If your tool showed them "
                    "unturned, remove the tags."
                )
            return entries
        upright = {}
        for name, own in entries.items():
            height, width = sizes[name]
            orientation = orientations[name]
            stored = (width, height) if orientation in (5, 6, 7, 8) else (height, width)
            if own.size not in (None, stored, (height, width)):
                raise InputError(
                    f"{own.where} is for a picture of {own.size[1]} x {own.size[0]} pixels, but {name} has "
                    f"{width} x {height}. Give the picture that was labelled, or correct the label."
                )
            upright[name] = _turned(own, orientation, sizes[name]) if own.size in (None, stored) else own
        return upright


def checked(entry: Entry, size: Size, form: str) -> Annotation:
    """Return the label, cut to its picture where it sticks out by no more than rounding."""
    height, width = size
    slack = max(_ROUNDING_PIXELS, _ROUNDING_SHARE * max(size))

    def cut(box: NamedBox) -> Sequence[float]:
        _, left, top, right, bottom = box
        if not (left <= right and top <= bottom):
            problem = "is inverted"
        elif min(left, top, width - right, height - bottom) < -slack:
            problem = f"lies outside its picture of {width} x {height} pixels"
        else:
            limits = (width, height, width, height)
            return [round(min(max(x, 0), most), DECIMALS) for x, most in zip(box[1:], limits, strict=True)]
        raise InputError(
            f"{entry.where}: the box of {box.name!r} from ({left:g}, {top:g}) to ({right:g}, {bottom:g}) "
            f"{problem}. Correct it. A box is {form}."
        )

    within = entry.moved(cut)
    boxes, crowds = (
        [x for x in own if x.left < x.right and x.top < x.bottom] for own in (within.boxes, within.crowds)
    )
    return Annotation(size, boxes, crowds, entry.category_ids)


def _turned(entry: Entry, orientation: int, size: Size) -> Entry:
    """Return boxes that were drawn on the stored pixels as they lie in the upright picture of this size."""
    height, width = size

    def turn(box: NamedBox) -> Sequence[float]:
        _, left, top, right, bottom = box
        if orientation in (5, 6, 7, 8):
            left, top, right, bottom = top, left, bottom, right
        if orientation in (2, 3, 6, 7):
            left, right = width - right, width - left
        if orientation in (3, 4, 7, 8):
            top, bottom = height - bottom, height - top
        return left, top, right, bottom

    return entry.moved(turn)


def number(value: object, where: str) -> float:
    """Return a coordinate. None of them has a thousands mark, so a comma is a decimal one."""
    try:
        found = float(str(value).replace(",", "."))
    except ValueError:
        found = math.nan
    if not math.isfinite(found):
        raise InputError(f"{where} has {str(value)[:40]!r} in place of a number. Correct it.")
    return found


def stated_size(height: object, width: object, where: str) -> Size | None:
    """Return the size that a file states. Some tools write none, or 0."""
    if not (height and width):
        return None
    size = round(number(height, where)), round(number(width, where))
    return size if min(size) > 0 else None


def start_of(file: Path) -> str:
    """Return enough of a file's start to tell its format by, in any of the usual encodings."""
    try:
        with file.open("rb") as stream:
            return stream.read(2**16).replace(b"\0", b"").decode("ascii", "ignore").lstrip()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Make it readable, or move it out.") from None


def check_size(file: Path, most: int) -> None:
    if file.stat().st_size > most:
        raise InputError(f"{file} is larger than {most:,} bytes, the limit for such labels. Split it.")
