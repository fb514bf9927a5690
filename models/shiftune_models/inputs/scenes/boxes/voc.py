"""Pascal VOC: an XML file for each picture."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from defusedxml import ElementTree

from shiftune_models.errors import InputError, first_words
from shiftune_models.inputs.scenes.boxes.files import (
    BoxFiles,
    Entry,
    check_size,
    number,
    start_of,
    stated_size,
)
from shiftune_models.inputs.scenes.boxes.pairing import Pictures
from shiftune_models.tasks.detection.labels import NamedBox
from shiftune_models.tasks.maps import Size

MAX_VOC_BYTES = 20_000_000
_ROOT = re.compile(r"<annotation[\s>/]")


def voc_files(candidates: Sequence[Path], pictures: Pictures) -> list[Path]:
    """Return the XML files, if some are VOC's. One with a picture's name counts even if damaged."""
    files = [file for file in candidates if file.suffix.lower() == ".xml"]
    if not any(_ROOT.search(start_of(file)) for file in files):
        return []
    return [file for file in files if pictures.has_stem(file.name) or _ROOT.search(start_of(file))]


class Voc(BoxFiles):
    description = "Pascal VOC's XML files"
    form = "xmin, ymin, xmax and ymax, in pixels"
    empty_cure = "give it a file with no <object>"

    def entries(self) -> list[Entry]:
        pictures = Pictures(self.pictures)
        return [self._entry(file, pictures) for file in self.label_files]

    def in_pixels(self, entries: dict[str, Entry], sizes: Mapping[str, Size]) -> dict[str, Entry]:
        """VOC counts pixels from 1, and includes the last. A corner at 0 shows a tool that does neither."""
        starts = (min(box.left, box.top) for own in entries.values() for box in (*own.boxes, *own.crowds))
        if min(starts, default=0) < 1:
            return entries
        return {
            name: own.moved(lambda box: (box.left - 1, box.top - 1, box.right, box.bottom))
            for name, own in entries.items()
        }

    def _entry(self, file: Path, pictures: Pictures) -> Entry:
        check_size(file, MAX_VOC_BYTES)
        try:
            root = ElementTree.fromstring(file.read_bytes())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"{file} is not plain XML: {first_words(error)}. Export it again.") from None
        if root.tag != "annotation":
            raise InputError(f"{file} is not Pascal VOC, which starts with <annotation>. Export it again.")
        # Renaming files leaves <filename> stale, so a file's own name comes first.
        name = file.name if pictures.has_stem(file.name) else root.findtext("filename") or file.name
        size = stated_size(root.findtext("size/height"), root.findtext("size/width"), str(file))
        entry = Entry(f"{file.parent.relative_to(self.base).as_posix()}/{name}", str(file), size=size)
        for place, found in enumerate(root.iter("object"), 1):
            where = f"{file}, object {place}"
            kind = (found.findtext("name") or "").strip()
            corners = [found.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
            if not kind or None in corners or len(found.findall("bndbox")) > 1:
                raise InputError(f"{where} needs a <name>, and one <bndbox> with {self.form}. Correct it.")
            is_difficult = (found.findtext("difficult") or "").strip().lower() in ("1", "true")
            box = NamedBox(kind, *(number(x, where) for x in corners))
            (entry.crowds if is_difficult else entry.boxes).append(box)
        return entry
