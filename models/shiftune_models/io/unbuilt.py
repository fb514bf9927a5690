"""The tasks that shiftune does not do. Their data is refused by the task's name."""

from collections.abc import Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np

from shiftune_models.errors import InputError

_CURE = "which shiftune does not do. Give one class or one number for each sample."
SEGMENTATION = f"That is segmentation, {_CURE}"
DETECTION = f"That is object detection, {_CURE}"
MULTI_LABEL = f"That is multi-label classification, {_CURE}"

_GLANCE = 1000
_BOX_WIDTHS = (4, 5)


def refuse_unbuilt_labels(labels: Any, where: str) -> None:
    """Refuse labels in memory that hold a mask, boxes or several classes for a sample."""
    if hasattr(labels, "toarray"):  # scikit-learn's sparse indicator matrix
        labels = labels[:_GLANCE].toarray()
    elif hasattr(labels, "to_numpy"):
        labels = labels.to_numpy()
    if not isinstance(labels, Sized) or getattr(labels, "ndim", 1) == 0:
        return
    for label in islice(labels, _GLANCE):  # type: ignore[call-overload]
        refuse_unbuilt_label(label, where)


def refuse_unbuilt_label(label: Any, where: str) -> None:
    if isinstance(label, str | bytes | int | float | np.generic):
        return
    if isinstance(label, list | tuple) and label and isinstance(label[0], Mapping):  # COCO's objects
        label = label[0]
    keys = " ".join(map(str, label)).lower() if isinstance(label, Mapping) else ""
    shape = _shape(label)
    if "box" in keys or "annotation" in keys or (len(shape) == 2 and shape[1] in _BOX_WIDTHS):
        raise InputError(f"{where} has boxes for labels. {DETECTION}")
    if "mask" in keys.replace("attention_mask", "") or sum(size > 1 for size in shape) > 1:
        raise InputError(f"{where} has masks for labels. {SEGMENTATION}")
    if np.prod(shape) > 1:
        raise InputError(
            f"{where} has multiple labels a sample. {MULTI_LABEL} If they are one-hot, give their argmax."
        )


def _shape(label: Any) -> tuple[int, ...]:
    if isinstance(label, set | frozenset):
        return (len(label),)
    if isinstance(label, list | tuple) and label:  # its parts may differ in shape
        return (len(label), *_shape(label[0]))
    return tuple(np.shape(label))
