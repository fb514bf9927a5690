"""The labels that a user gives for some of the target: a table, or what they drew on its pictures."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.label_files import read_labels
from shiftune_models.errors import InputError
from shiftune_models.inputs.opening import open_samples
from shiftune_models.tasks.base import Task

logger = logging.getLogger(__name__)


def read_target_labels(
    path: Path, ids: Sequence[str], task: Task, is_whole: bool, data: DataConfig
) -> dict[int, Any]:
    """Return the labels by their samples' indices. `is_whole` says that `ids` are all of the target's."""
    texts = _drawn(path, task, data) if task.defaults.budget.label_form else None
    if texts is None:
        return read_labels(path, ids, task, is_whole, data)
    rows = {name: row for row, name in enumerate(ids) if name in texts}
    if not rows:
        raise InputError(
            f"{path} labels none of the pictures that trials were scored on. Label those that `shiftune "
            "suggest-labels` names."
        )
    outside = [name for name in texts if name not in rows]
    if outside:
        logger.warning(
            "%d pictures of %s, such as %r, are left out: the search has not used them. Those from "
            "`shiftune suggest-labels` always count.",
            *(len(outside), path, outside[0]),
        )
    return {row: task.labels.read(texts[name], f"{path}, the label of {name}") for name, row in rows.items()}


def _drawn(path: Path, task: Task, data: DataConfig) -> dict[str, str] | None:
    """Return the labels as text by their pictures' ids, or None if they are a table."""
    if not path.exists():
        raise InputError(f"There are no labels at {path}. Check the path.")
    place = data.target or data.target_validation or data.target_train
    if not place:  # A function holds its samples itself.
        return None
    try:
        target = open_samples(place, "target", data)
    except InputError as error:
        raise InputError(f"Labels are checked against the target's pictures. {error}") from None
    return target.labels_at(path, task.labels.classes)
