"""Boxes that a Python program holds, as torchvision's detectors and data sets give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shiftune_models.errors import InputError
from shiftune_models.inputs.scenes.boxes.files import Entry, checked, number
from shiftune_models.tasks.detection.labels import NamedBox
from shiftune_models.tasks.maps import Size

_FORM = "[left, top, right, bottom] in `boxes`, or [left, top, width, height] in `bbox`, in pixels"


def boxes_text(label: Any, size: Size, where: str = "A label in memory") -> str | None:
    """Return the text of a dict of `boxes` and `labels`, or of a list of COCO's objects. Else return None."""
    if isinstance(label, list | tuple) and all(isinstance(own, Mapping) and "bbox" in own for own in label):
        boxes, layout = [own["bbox"] for own in label], "XYWH"
        kinds, crowds = ([own.get(key, 0) for own in label] for key in ("category_id", "iscrowd"))
    elif isinstance(label, Mapping) and "boxes" in label:
        boxes, kinds = _as_list(label["boxes"]), _as_list(label.get("labels", ()))
        crowds = _as_list(label.get("iscrowd", [0] * len(boxes)))
        stated = getattr(label["boxes"], "format", "XYXY")
        layout = getattr(stated, "name", stated)
    else:
        return None
    if not len(boxes) == len(kinds) == len(crowds) or any(np.shape(box) != (4,) for box in boxes):
        raise InputError(f"{where} needs one of `labels` and four numbers for each box. Give {_FORM}.")
    entry = Entry("", where, category_ids={str(x): x for x in kinds if isinstance(x, int)})
    for box, kind, is_crowd in zip(boxes, kinds, crowds, strict=True):
        left, top, right, bottom = (number(x, where) for x in _as_list(box))
        if layout == "CXCYWH":
            left, top = left - right / 2, top - bottom / 2
        if layout != "XYXY":
            right, bottom = left + right, top + bottom
        (entry.crowds if is_crowd else entry.boxes).append(NamedBox(str(kind), left, top, right, bottom))
    if entry.boxes and max(max(box[1:]) for box in entry.boxes) <= 1:
        raise InputError(f"{where} has no box over a pixel in size. Give {_FORM}.")
    return checked(entry, size, _FORM).text()


def _as_list(values: Any) -> list[Any]:
    return [x.tolist() if hasattr(x, "tolist") else x for x in values]
