"""YOLO: a text file for each picture, with a line for each box, and a list of the classes' names."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.scenes.boxes.files import BoxFiles, Entry, check_size, number, start_of
from shiftune_models.inputs.scenes.boxes.pairing import Pictures
from shiftune_models.io.documents import read_document
from shiftune_models.io.text_files import text_lines
from shiftune_models.tasks.detection.labels import NamedBox
from shiftune_models.tasks.maps import Size

logger = logging.getLogger(__name__)

MAX_YOLO_BYTES = 20_000_000
_LINE = re.compile(r"(?m)^[ \t]*[\w.-]+(?:[ \t,;]+[-+]?[\d.]+(?:[eE][-+]?\d+)?){4}")
_NAME_LIST = re.compile(r"(?i)_?(?:classes|labels|names|class_?names)\.txt|.*\.(?:names|labels)")
_NAMES_KEY = re.compile(r"""\bnames["']? *:""")
_MOST_SHARE = 1.5  # A larger number is no share of a picture, however it was rounded.
_FEWEST_POSES = 3  # One or two polygons may look like them by chance.
_GRIDS = ((100, 0.002), (2, 0.1), (10, 0.04))  # the steps in a pixel, and how far from one a corner may be


def yolo_files(candidates: Sequence[Path], pictures: Pictures) -> list[Path]:
    """Return the text files that are named as a picture or hold boxes, if some file does both."""
    files = [file for file in candidates if file.suffix.lower() == ".txt"]
    paired = {file for file in files if pictures.has_stem(file.name)}
    if not any(_LINE.search(start_of(file)) for file in files if file in paired):
        return []
    return [file for file in files if file in paired or _LINE.match(start_of(file))]


@dataclass(frozen=True)
class _Names:
    files: Sequence[Path] = ()
    by_number: Mapping[int, str] | None = None
    has_keypoints: bool = False


class Yolo(BoxFiles):
    description = "YOLO's text files"
    form = "its class's number, its centre's x and y, and its width and height, as shares of the picture"
    empty_cure = "give it an empty file"

    @property
    def files(self) -> Sequence[Path]:
        return [*self.label_files, *sorted({file for own in self._names.values() for file in own.files})]

    def entries(self) -> list[Entry]:
        rows = {file: _rows(file) for file in self.label_files}
        unstated = (own for file, own in rows.items() if not self._names[file.parent].has_keypoints)
        if _are_poses([values[1:] for own in unstated for values in own.values()]):
            raise InputError(
                f"The labels of {self.root} seem to be boxes followed by key points, and no polygons. Say so "
                "in a data.yaml beside labels/, with `kpt_shape` and `names`."
            )
        return [self._entry(file, own, self._names[file.parent]) for file, own in rows.items()]

    def in_pixels(self, entries: dict[str, Entry], sizes: Mapping[str, Size]) -> dict[str, Entry]:
        """Shares are rounded. If all corners are nearly on one grid, such as half pixels, they were on it."""
        scaled = {name: _scaled(own, sizes[name]) for name, own in entries.items()}
        corners = np.array([box[1:] for own in scaled.values() for box in own.boxes])
        fitting = (n for n, slack in _GRIDS if (np.abs(corners - np.round(n * corners) / n) <= slack).all())
        steps = next(fitting, _GRIDS[0][0])
        return {
            name: own.moved(lambda box: [round(steps * x) / steps for x in box[1:]])
            for name, own in scaled.items()
        }

    def check_forgotten(self, names: Sequence[str]) -> None:
        """A picture without a file is empty, unless so many lack one that they may be unlabelled."""
        every, lacking = (Counter(x.rpartition("/")[0] for x in own) for own in (self.pictures, names))
        if any(2 * count > every[folder] for folder, count in lacking.items()):
            super().check_forgotten(names)
        logger.warning(
            "These pictures in %s have no label file, so they count as holding no object: %s.",
            *(self.root, listed(names, 5)),
        )

    @cached_property
    def _names(self) -> dict[Path, _Names]:
        """Return the names that hold in each folder of labels. The nearest list counts."""
        found = {}
        for folder in {file.parent for file in self.label_files}:
            places = [folder, *folder.parents][: len(folder.relative_to(self.base).parts) + 2]
            found[folder] = next(filter(None, map(_names_in, places)), _Names())
        return found

    def _entry(self, file: Path, rows: Mapping[int, Array], names: _Names) -> Entry:
        boxes, ids = [], {}
        for place, row in rows.items():
            where = f"{file}, line {place}"
            kind, *values = row.tolist()
            name = f"{kind:.0f}" if names.by_number is None else names.by_number.get(int(kind))
            if name is None:
                raise InputError(
                    f"{where} has the class {kind:.0f}, which {names.files[0]} does not name. Classes count "
                    "from 0, in the order of that list."
                )
            values = values[:4] if names.has_keypoints else values
            if max(values) > _MOST_SHARE:
                raise InputError(
                    f"{where} has {max(values):g}, which seems to be in pixels. Give {self.form}."
                )
            if len(values) % 2 and not 0 <= values[-1] <= 1:
                raise InputError(f"{where} ends in {values[-1]:g}, which is no confidence. Give {self.form}.")
            boxes.append(NamedBox(name, *_corners(values)))
            ids[name] = int(kind) + 1  # COCO's count from 1.
        return Entry(file.relative_to(self.base).as_posix(), str(file), boxes, category_ids=ids)


def _rows(file: Path) -> dict[int, Array]:
    """Return the numbers of each line that has any."""
    check_size(file, MAX_YOLO_BYTES)
    rows = {}
    for place, words in enumerate(map(_words, text_lines(file)), 1):
        where = f"{file}, line {place}"
        if not words:
            continue
        if len(words) < 5 or not re.fullmatch(r"[0-9]{1,9}(?:[.,]0*)?|\d\.\d+e\+\d+", words[0]):
            raise InputError(f"{where} is no box. Give {Yolo.form}.")
        rows[place] = np.array([number(word, where) for word in words])
    return rows


def _are_poses(rows: Sequence[Array]) -> bool:
    """Return whether each is a box and points within it. A polygon's second corner lies near the others."""
    if len(rows) < _FEWEST_POSES or len({*map(len, rows)}) > 1 or len(rows[0]) < 6:
        return False
    centres, extents, rest = np.split(np.array(rows), [2, 4], axis=1)
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():  # Each says if it is visible.
        return True
    if rest.shape[1] % 2:
        return False
    points = rest.reshape(len(rows), -1, 2)
    are_within = (np.abs(points - centres[:, None]) <= 0.55 * extents[:, None]) | (points == 0)
    is_far = (np.abs(extents - centres) > extents / 2).any(axis=1)
    return bool(are_within.all(axis=(1, 2)).mean() > 0.9 and is_far.mean() > 0.5)


def _words(line: str) -> list[str]:
    line = line.partition("#")[0].strip()
    has_decimal_commas = "." not in line and len(re.findall(r"[\s;]+", line)) >= 4 and ", " not in line
    return re.findall(r"[^\s;]+" if has_decimal_commas else r"[^\s;,]+", line)


def _corners(values: Sequence[float]) -> tuple[float, float, float, float]:
    """Return the corners of a box, or around a polygon. An odd number at the end is a confidence."""
    xs, ys = values[:-1:2], values[1::2]
    if len(xs) > 2:
        return min(xs), min(ys), max(xs), max(ys)
    (x, width), (y, height) = xs, ys
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _scaled(entry: Entry, size: Size) -> Entry:
    height, width = size
    return entry.moved(
        lambda box: (box.left * width, box.top * height, box.right * width, box.bottom * height)
    )


def _names_in(folder: Path) -> _Names | None:
    files = sorted(file for file in folder.glob("[!.]*") if file.is_file())
    lists = {file: _listed_names(file) for file in files if _NAME_LIST.fullmatch(file.name)}
    specs = [x for x in files if x.suffix in (".yaml", ".yml") and _NAMES_KEY.search(start_of(x))]
    lists |= {file: _yaml_names(file) for file in specs}
    lists = {file: own for file, own in lists.items() if own}
    if not lists:
        return None
    (first, names), *others = lists.items()
    for file, own in others:
        if own != names:
            raise InputError(f"{first} and {file} name the classes differently. Keep the one that is right.")
    return _Names([*lists], names, any("kpt_shape" in start_of(file) for file in specs))


def _listed_names(file: Path) -> dict[int, str]:
    check_size(file, MAX_YOLO_BYTES)
    lines = [line.strip() for line in text_lines(file) if line.strip()]
    numbered = [re.fullmatch(rf"{place}[\s:,]+(.+)", line) for place, line in enumerate(lines)]
    return dict(enumerate([own[1] for own in numbered if own] if all(numbered) else lines))


def _yaml_names(file: Path) -> dict[int, str]:
    read_document(file, "list of classes")
    names = yaml.load(file.read_bytes(), yaml.BaseLoader).get("names")  # A class `no` stays a word.
    pairs = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(pairs, dict):
        return {}  # It is the path of a list.
    if not all(str(key).isdecimal() and isinstance(name, str) for key, name in pairs.items()):
        raise InputError(f"`names` in {file} should be a list of the classes, or lines such as `0: person`.")
    return {int(key): name.strip() for key, name in pairs.items()}
