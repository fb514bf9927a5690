"""COCO: one JSON file lists the pictures, the classes and the boxes."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shiftune_models.errors import InputError, first_words, warn_once
from shiftune_models.inputs.scenes.boxes.files import (
    BoxFiles,
    Entry,
    check_size,
    number,
    start_of,
    stated_size,
)
from shiftune_models.tasks.detection.labels import NamedBox
from shiftune_models.tasks.parts import Numbering

MAX_COCO_BYTES = 1_000_000_000
_LIST = re.compile(r'"(?:images|annotations|categories)"\s*:\s*\[')
_KEY = re.compile(rb'"(bbox|image_id|file_name|categories)"')
_OTHER_TASK = re.compile(r"image_info|person_keypoints|stuff|panoptic")
_BLOCK = 2**20

Record = dict[str, Any]


def coco_files(candidates: Sequence[Path]) -> list[Path]:
    starts = ((file, start_of(file)) for file in candidates if file.suffix.lower() == ".json")
    found = [file for file, start in starts if not start.startswith("[") and _LIST.search(start)]
    found = [*filter(_may_hold_boxes, found)]
    return [file for file in found if not _OTHER_TASK.match(file.name)] or found


def _may_hold_boxes(file: Path) -> bool:
    """Return whether it has boxes, or lists pictures and no label. Some sets of classes use COCO's form."""
    keys: set[bytes] = set()
    text = b""
    with file.open("rb") as stream:
        for block in iter(lambda: stream.read(_BLOCK), b""):
            text = text[-20:] + block.replace(b"\0", b"")
            keys.update(_KEY.findall(text))
            if b"bbox" in keys:
                return True
    return keys == {b"file_name", b"categories"}


def part_of(file: Path) -> str:
    """Return the folder that a file's name points to, such as `val2017` for instances_val2017.json."""
    return re.sub(r"(?i)[_.-]?(?:instances|annotations?|coco|labels)[_.-]?", "", file.stem)


class Coco(BoxFiles):
    description = "COCO's JSON"
    form = "[left, top, width, height], in pixels"
    empty_cure = "list it under `images`"

    def entries(self) -> list[Entry]:
        return list(self._entries(with_boxes=True))

    def numbering(self) -> Numbering:
        try:
            entries = list(self._entries(with_boxes=False))
            paired, _ = self.paired(entries)
        except InputError as error:  # Predicting needs no labels.
            warn_once(f"The pictures are numbered anew, since their own ids cannot be read. {error}")
            return Numbering()
        ids = {name: own.image_id for name, own in paired.items() if own.image_id is not None}
        are_distinct = len(set(ids.values())) == len(ids)  # Several files may each count from 1.
        return Numbering(ids if are_distinct else {}, entries[0].category_ids if entries else {})

    def _entries(self, with_boxes: bool) -> Iterator[Entry]:
        folders = {*self.root.parts[-1:], *(x for name in self.pictures for x in name.split("/")[:-1])}
        for file in self.label_files:
            folder = file.parent.relative_to(self.base) / (part_of(file) if part_of(file) in folders else "")
            document = _load(file)
            try:
                names = _by_id(document["categories"], "categories", file)
                ids = {_class_name(own): _id(own["id"]) for own in reversed(names.values())}
                entries = {
                    key: _entry(own, file, folder, ids)
                    for key, own in _by_id(document["images"], "images", file).items()
                }
                if with_boxes:
                    _add_boxes(document["annotations"], entries, names, file)
            except KeyError as error:
                raise InputError(f"{file} is not whole COCO: {error} is missing. Add it.") from None
            except (TypeError, AttributeError):
                raise InputError(
                    f"{file} is not COCO, whose `images`, `annotations` and `categories` list objects."
                ) from None
            yield from entries.values()


def _load(file: Path) -> Record:
    def without_outline(record: Record) -> Record:
        record.pop("segmentation", None)  # Outlines would take most of the memory.
        return record

    check_size(file, MAX_COCO_BYTES)
    try:
        return json.loads(file.read_bytes(), object_hook=without_outline)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {first_words(error)}. Export it again.") from None


def _id(value: object) -> int | str:
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else str(value)


def _key(value: object) -> str:
    """Return one key for the ids 7, 7.0 and "7"."""
    return str(_id(value)).strip()


def _by_id(records: Sequence[Record], what: str, file: Path) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in records:
        if found.setdefault(_key(record["id"]), record) != record:
            raise InputError(f"{file}: two {what} have the id {record['id']!r}. Give each its own.")
    return found


def _class_name(category: Record) -> str:
    return str(category.get("name") or _key(category["id"])).strip()


def _entry(image: Record, file: Path, folder: Path, ids: dict[str, int | str]) -> Entry:
    name = str(image["file_name"])
    where = f"{name!r} in {file}"
    size = stated_size(image.get("height"), image.get("width"), where)
    return Entry(f"{folder.as_posix()}/{name}", where, size=size, category_ids=ids, image_id=_id(image["id"]))


def _add_boxes(
    objects: Sequence[Record], entries: dict[str, Entry], names: dict[str, Record], file: Path
) -> None:
    may_be_corners, seem_corners = True, False
    for place, record in enumerate(objects, 1):
        where = f"{file}, annotation {record.get('id', place)}"
        for key, known, what in (("image_id", entries, "images"), ("category_id", names, "categories")):
            if _key(record[key]) not in known:
                raise InputError(
                    f"{where} has the {key} {record[key]!r}, which `{what}` lacks. Add it there."
                )
        if not isinstance(record.get("bbox"), list) or len(record["bbox"]) != 4:
            raise InputError(f"{where} has no `bbox` of four numbers. Give it as {Coco.form}.")
        entry = entries[_key(record["image_id"])]
        left, top, width, height = (number(x, where) for x in record["bbox"])
        box = NamedBox(_class_name(names[_key(record["category_id"])]), left, top, left + width, top + height)
        is_crowd = _key(record.get("iscrowd")).lower() in ("1", "true")
        (entry.crowds if is_crowd else entry.boxes).append(box)
        most_height, most_width = entry.size or (math.inf, math.inf)
        may_be_corners &= left < width <= most_width + 1 and top < height <= most_height + 1
        is_far_out = box.right > 1.1 * most_width or box.bottom > 1.1 * most_height
        has_their_area = left + top > 0 and record.get("area") == (width - left) * (height - top)
        seem_corners |= is_far_out or has_their_area or record.get("bbox_mode") == 0  # Detectron2's corners
    if may_be_corners and seem_corners:
        raise InputError(
            f"The boxes in {file} seem to be [left, top, right, bottom]. Give each as {Coco.form}."
        )
