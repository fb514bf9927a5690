"""Labels as a user's batches hold them, and the task that they and the model's outputs show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError, listed
from shiftune_models.nets import calling
from shiftune_models.nets.calling import Batch, Scores
from shiftune_models.tasks import fit_task, stored_task
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.detection.boxes import Boxes
from shiftune_models.tasks.detection.task import Detection
from shiftune_models.tasks.multilabel.task import Multilabel, task_of_flags
from shiftune_models.tasks.segmentation.mask import IGNORED, MOST_CLASSES, Mask
from shiftune_models.tasks.segmentation.task import Segmentation

# The labels of these tasks are more than one value a sample. Only the task can read them from files.
COMPOSITE = (Segmentation.name, Detection.name, Multilabel.name)
_OTHER_INPUT = "If that item is an input, give run.adapt `forward=`, or `label=` with the label's place."


def scene_task(labels: Any) -> str | None:
    """Return the name of the task, if these labels of a batch are masks or boxes."""
    first = labels[0] if calling.has_items(labels) and labels else labels
    if isinstance(first, Mapping):
        return Detection.name if "boxes" in first else None
    if not isinstance(first, Tensor):
        return None
    shape = first.shape[1:] if first is labels else first.shape
    return Segmentation.name if len(shape) in (2, 3) and min(shape[-2:]) > 1 else None


def may_be_label(item: Any) -> bool:
    """Return whether an item of a batch has one value a sample, or boxes, or a map of whole numbers."""
    if scene_task(item) == Segmentation.name:
        mask = item[0]
        return mask.numel() == mask.shape[-2:].numel() and bool(mask.equal(mask.long().to(mask.dtype)))
    return bool(scene_task(item)) or (isinstance(item, Tensor) and item.numel() == len(item))


def of_batch(inputs: Batch, labels: Any, role: str) -> Array:
    """Return a batch's names, numbers, rows of 0 and 1, masks or boxes. A batch of scenes holds only one."""
    if calling.are_texts(labels):
        return np.array(labels, object)
    task = scene_task(labels)
    if task == Segmentation.name:
        return np.array([_mask(labels[0], role)])
    if task:
        is_stacked = isinstance(labels, Mapping)
        own = calling.changed(labels, lambda values: values[0]) if is_stacked else labels[0]
        return np.array([_boxes(own, calling.picture_in(inputs), role)])
    found = torch.as_tensor(labels).detach().cpu()
    found = found.double() if found.is_floating_point() else found.long()
    rows = found.reshape(len(found), -1)
    if rows.shape[1] == 1:
        return rows[:, 0].numpy()
    if found.ndim == 2 and ((rows == 0) | (rows == 1)).all():
        return rows.to(torch.uint8).numpy()
    raise InputError(
        f"A label of the {role} data has the shape {tuple(found.shape[1:])}. A sample can be scored on one "
        f"class or number, a row of 0 and 1, a mask or boxes. {_OTHER_INPUT}"
    )


def _mask(values: Tensor, role: str) -> Mask:
    found = values.detach().float().cpu().numpy()
    found = found.reshape(-1, *found.shape[-2:])
    is_soft = found.min() >= 0 and found.max() <= 1  # Resizing may have blended a mask of two classes.
    whole = found.round()
    if not (is_soft or np.array_equal(found, whole)) or whole.max() > IGNORED:
        raise InputError(
            f"A mask of the {role} data has values from {found.min():.3g} to {found.max():.3g} that are no "
            f"class numbers. Resize masks by the nearest pixel, and ignore with {IGNORED}. {_OTHER_INPUT}"
        )
    if len(found) == 1:
        return Mask.of(np.where(whole[0] < 0, IGNORED, whole[0]))
    if not is_soft or whole.sum(0).max() > 1:
        raise InputError(
            f"A mask of the {role} data has {len(found)} channels, and they do not give each pixel one "
            f"class. Give each pixel its class's number. {_OTHER_INPUT}"
        )
    return Mask.of(np.where(found.any(0), found.argmax(0), IGNORED))


def _boxes(label: Mapping[str, Any], picture: Tensor, role: str) -> Boxes:
    if "labels" not in label:
        raise InputError(f"The {role} data's boxes have no `labels`. Give each box its class's number.")
    corners = torch.as_tensor(label["boxes"]).detach().cpu().double().reshape(-1, 4).numpy()
    classes, crowds = (
        torch.as_tensor(label.get(key, [0] * len(corners))).long().cpu().numpy().ravel()
        for key in ("labels", "iscrowd")
    )
    if (corners[:, 2:] < corners[:, :2]).any() or 0 < corners.max(initial=0) <= 1:
        raise InputError(f"The {role} data's boxes have to be left, top, right and bottom, in pixels.")
    # A transform that drops boxes often leaves `iscrowd` as it was.
    is_crowd = crowds > 0 if len(crowds) == len(corners) else np.zeros(len(corners), bool)
    kept = ~is_crowd
    scores = np.ones(kept.sum(), np.float32)
    size = picture.shape[1], picture.shape[2]
    return Boxes(size, corners[kept], classes[kept], scores, corners[is_crowd], classes[is_crowd])


def together(labels: Array, task: str | None) -> Array:
    """Return a feed's labels as they have to be read in view of all of them."""
    if labels.ndim == 2:
        is_one_hot = (labels.sum(1) == 1).all() and task != Multilabel.name
        return labels.argmax(1) if is_one_hot else labels
    if isinstance(labels[0], Mask) and _values(labels).tolist() == [0, IGNORED]:  # Then it marks a class.
        return np.array([Mask.of(mask.array() > 0) for mask in labels])
    return labels


def _values(masks: Array) -> Array:
    return np.flatnonzero(sum(mask.areas(IGNORED + 1) for mask in masks))


def class_numbers(labels: Array) -> Array:
    """Return the numbers of the classes that occur."""
    if isinstance(labels[0], Mask):
        return np.setdiff1d(_values(labels), [IGNORED])
    return np.unique(np.concatenate([x.classes for x in labels]) if isinstance(labels[0], Boxes) else labels)


def typed_values(values: Array) -> TypedLabels:
    return TypedLabels([repr(float(value)) for value in values], Path("data"), "floats")


def find_task(
    labels: Array, names: Sequence[str], scores: Scores, model: nn.Module, data: DataConfig
) -> Task:
    """Return the task of the validation labels and the model's scores. `names` are the data set's classes."""
    held = {Mask: "masks", Boxes: "boxes"}.get(type(labels[0]), "rows")
    given = {2: "rows", 4: "masks"}[scores.ndim] if isinstance(scores, Tensor) else "boxes"
    if held != given:
        words = {"rows": "a row for each sample", "masks": "a map for each picture", "boxes": "boxes"}
        raise InputError(
            f"The validation labels call for {words[held]}, and the model gives {words[given]}. Give "
            f"run.adapt a `predict=` that picks the right output. {_OTHER_INPUT}"
        )
    if not isinstance(scores, Tensor):
        task: Task = _detection(labels, names, model)
    elif held == "masks":
        task = _segmentation(labels, _named(names, scores.shape[1]))
    elif labels.ndim == 2:
        task = _multilabel(labels, _named(names, scores.shape[1]), scores.shape[1])
    else:
        task = _one_value(labels, names, scores.shape[1], data)
    if data.task not in (None, task.name):
        raise InputError(f"The validation labels are those of {task.name}. Leave out `task: {data.task}`.")
    return task


def _named(names: Sequence[str], width: int) -> tuple[str, ...]:
    count = max(width, 2)
    return tuple(names if len(names) == count else map(str, range(count)))


def _one_value(labels: Array, names: Sequence[str], width: int, data: DataConfig) -> Task:
    are_classes = width > 1 or np.isin(labels, (0, 1)).all()
    if data.task == "regression" or not (data.task or are_classes):
        if width > 1:
            raise InputError(
                f"The model gives {width} numbers a sample, and a regression scores one. Use `predict=`."
            )
        regression = replace(data, task="regression", label_floor=None)
        return fit_task(typed_values(labels), "validation", regression)
    name = None if data.task in COMPOSITE else data.task
    return stored_task({"task": name, "classes": _named(names, width)})


def _multilabel(flags: Array, names: Sequence[str], width: int) -> Task:
    if flags.shape[1] != width:
        raise InputError(
            f"A validation label is a row of {flags.shape[1]} flags, and the model gives {width} numbers a "
            f"sample. Give run.adapt a `predict=` that gives a logit for each. {_OTHER_INPUT}"
        )
    return task_of_flags(flags, names)


def _segmentation(masks: Array, names: tuple[str, ...]) -> Task:
    if len(names) > MOST_CLASSES:
        raise InputError(f"The model gives {len(names)} maps, and the limit is {MOST_CLASSES} classes.")
    found = class_numbers(masks).tolist()
    if len(found) < 2:
        raise InputError(
            f"The validation masks hold only the class {listed(found)}. Give each pixel its class's number. "
            "`ToTensor` divides those by 255, so keep masks from it."
        )
    return Segmentation(names)


def _detection(boxes: Array, names: Sequence[str], model: nn.Module) -> Task:
    """Return a task whose classes have the model's own numbers. torchvision keeps 0 for the background."""
    found = class_numbers(boxes)
    if not len(found):
        raise InputError("No picture of the validation data has a box. Give some that hold objects.")
    count = max(found[-1] + 1, _stated_count(model))
    if names and len(names) == count - 1 and found[0]:
        names = ("background", *names)
    classes = tuple(names if len(names) >= count else map(str, range(count)))
    return Detection(classes, category_ids=tuple(range(len(classes))))


def _stated_count(model: nn.Module) -> int:
    """Return the number of classes of a detector from torchvision. The validation data may lack some."""
    heads = (x for name, x in model.named_modules() if name.endswith((".cls_score", ".classification_head")))
    keys = ("out_features", "num_classes", "num_columns")
    return max((getattr(head, key, 0) for head in heads for key in keys), default=0)
