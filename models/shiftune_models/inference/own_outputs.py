"""A task's outputs, from what a user's own model gives: rows of scores, maps of them, or boxes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from shiftune_models.arrays import Array
from shiftune_models.errors import warn_once
from shiftune_models.nets.calling import Scores, are_probabilities
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.detection.boxes import Boxes
from shiftune_models.tasks.maps import Size
from shiftune_models.tasks.segmentation.mask import Mask

_MOST_BOXES = 300  # of a picture


def outputs_of(task: Task, scores: Tensor, after_sigmoid: bool = False) -> Array:
    """Return the task's outputs, from rows of logits, probabilities or values."""
    return task.head.infer(task.head.logits_of(scores.detach().float(), after_sigmoid))


def scene_output(task: Task, scores: Scores, after_sigmoid: bool, size: Size, own_size: Size) -> Mask | Boxes:
    """Return the output for a batch of one picture, which the model read at `size`, at its own size."""
    if not isinstance(scores, Tensor):
        return _boxes(scores[0], len(task.labels.classes), size, own_size)
    head = replace(cast(Any, task.head), discount=0)  # The model's own argmax is what its user will ship.
    maps = scores.detach().float()
    if maps.shape[1] == 1:
        second = maps if after_sigmoid else maps.sigmoid()
        maps = torch.cat([1 - second, second], 1)
    elif not are_probabilities(maps):
        maps = head.activate(maps)
    mask: Mask = head.decode(maps[0], (maps.shape[2], maps.shape[3]), own_size)
    return mask


def _boxes(found: Mapping[str, Tensor], classes: int, size: Size, own_size: Size) -> Boxes:
    corners, scores = (found[key].detach().float().cpu().numpy() for key in ("boxes", "scores"))
    corners = corners.reshape(-1, 4) * np.tile(np.divide(own_size, size)[::-1], 2).astype(np.float32)
    boxes = Boxes(own_size, corners, found["labels"].long().cpu().numpy(), scores).best_first()
    is_known = boxes.classes < classes
    if not is_known.all():
        warn_once(
            f"The model finds boxes of classes beyond {classes - 1}, the last that the validation data "
            "showed, and they are left out. Give that data set a list `classes`, and search again."
        )
    return boxes.only(np.flatnonzero(is_known)[:_MOST_BOXES])
