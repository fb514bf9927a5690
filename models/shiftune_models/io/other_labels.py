"""Labels that are more than one class or one number, where a reader can take nothing else."""

from collections.abc import Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np

from shiftune_models.errors import InputError

FOR_MASKS = "That is segmentation. Set `task: segmentation`, and give a PNG mask beside each picture."
FOR_BOXES = "That is object detection. Set `task: detection`, and give pictures with COCO, YOLO or VOC files."

_GLANCE = 1000
_BOX_WIDTHS = (4, 5)


def refuse_other_labels(labels: Any, where: str) -> None:
    """Refuse labels in memory that hold a mask, boxes or several classes for a sample."""
    if hasattr(labels, "toarray"):  # scikit-learn's sparse indicator matrix
        labels = labels[:_GLANCE].toarray()
    elif hasattr(labels, "to_numpy"):
        labels = labels.to_numpy()
    if not isinstance(labels, Sized) or getattr(labels, "ndim", 1) == 0:
        return
    for label in islice(labels, _GLANCE):  # type: ignore[call-overload]
        refuse_other_label(label, where)


def refuse_other_label(label: Any, where: str) -> None:
    if isinstance(label, str | bytes | int | float | np.generic):
        return
    if isinstance(label, list | tuple) and label and isinstance(label[0], Mapping):  # COCO's objects
        label = label[0]
    keys = " ".join(map(str, label)).lower() if isinstance(label, Mapping) else ""
    shape = _shape(label)
    if "box" in keys or "annotation" in keys or (len(shape) == 2 and shape[1] in _BOX_WIDTHS):
        raise InputError(f"{where} has boxes for labels. {FOR_BOXES}")
    if "mask" in keys.replace("attention_mask", "") or sum(size > 1 for size in shape) > 1:
        raise InputError(f"{where} has masks for labels. {FOR_MASKS}")
    if np.prod(shape) > 1:
        raise InputError(
            f"{where} has several numbers for each label. For multi-label classification, give a 0 or a 1 "
            "for each label, or lists of names."
        )


def _shape(label: Any) -> tuple[int, ...]:
    if isinstance(label, set | frozenset):
        return (len(label),)
    if isinstance(label, list | tuple) and label:  # its parts may differ in shape
        return (len(label), *_shape(label[0]))
    return tuple(np.shape(label))
