"""COCO's results: a JSON list of every box with its score, as pycocotools reads it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from shiftune_models.errors import InputError
from shiftune_models.io.files import check_output_file
from shiftune_models.io.spellings import name_finder
from shiftune_models.tasks.detection.labels import BoxLabels
from shiftune_models.tasks.parts import Answers, Numbering

_OWN_LINE = re.compile(
    rb'[\[,]\{"image_id": .*, "category_id": .*, "bbox": .*, "score": .*, "file_name": .*, "label": .*\}\n'
    rb"|\[?\]\n"
)
_LONGEST_LINE = 2**16


@dataclass(frozen=True)
class CocoResults:
    """A picture's `image_id` is the input's own, or else its place in the input, from 1."""

    labels: BoxLabels
    example = "predictions.json"

    def check(self, path: Path) -> None:
        if not path.is_dir() and path.suffix.lower() != ".json":
            raise InputError(f"Boxes are written as COCO results. Name a file such as {path.stem}.json.")
        check_output_file(path, self.example, _is_own)

    def write(self, path: Path, answers: Answers, numbering: Numbering) -> None:
        with path.open("w", encoding="ascii", newline="") as stream:
            for number, record in enumerate(self._records(answers, numbering)):
                stream.write(f"{',' if number else '['}{json.dumps(record)}\n")
            stream.write("]\n" if stream.tell() else "[]\n")

    def _records(self, answers: Answers, numbering: Numbering) -> Iterator[dict[str, Any]]:
        classes = self.labels.classes
        own_ids = self.labels.category_ids or range(1, len(classes) + 1)
        category_ids = _category_ids(classes, numbering.classes, own_ids)
        spare = max((x for x in numbering.samples.values() if isinstance(x, int)), default=0)
        for ids, outputs in answers:
            for name, found in zip(ids, outputs, strict=True):
                spare += name not in numbering.samples
                image_id = numbering.samples.get(name, spare)
                rows = zip(found.classes.tolist(), found.extents(3), found.scores.tolist(), strict=True)
                for number, box, score in rows:
                    record = {"image_id": image_id, "category_id": category_ids[number], "bbox": box}
                    yield record | {"score": round(score, 7), "file_name": name, "label": classes[number]}


def _category_ids(
    classes: tuple[str, ...], given: Mapping[str, int | str], own: Sequence[int | str]
) -> Sequence[int | str]:
    """Return the ids that the input gives the classes, so that results suit its file, or else their own."""
    find = name_finder(classes, by_value=False)
    known = {find(name): number for name, number in given.items()}
    if not known.keys() - {None}:
        return own
    unused = count(1 + max((x for x in given.values() if isinstance(x, int)), default=0))
    return [known[number] if number in known else next(unused) for number in range(len(classes))]


def _is_own(path: Path) -> bool:
    """Return whether it is laid out as `write` does it. Another detector's results are the user's own."""
    with path.open("rb") as stream:
        return all(map(_OWN_LINE.fullmatch, iter(lambda: stream.readline(_LONGEST_LINE), b"")))
