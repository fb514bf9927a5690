"""A table of `id` and `label` for some of the target's samples, as a user fills it in."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.unlabelled import coded_labels
from shiftune_models.errors import InputError
from shiftune_models.io.cells import as_text
from shiftune_models.io.sheets import read_sheet
from shiftune_models.io.spellings import name_finder
from shiftune_models.tasks.base import Task, TypedLabels

logger = logging.getLogger(__name__)

MAX_LABEL_BYTES = 50_000_000
_PLAIN = DataConfig()


def check_label_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no label file at {path}. Check the path.")
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise InputError(f"{path} is larger than {MAX_LABEL_BYTES:,} bytes, the limit for a label file.")


def read_labels(
    path: Path, ids: Sequence[str], task: Task, is_whole: bool, data: DataConfig = _PLAIN
) -> dict[int, Any]:
    """Return the labels by their samples' indices. `is_whole` says that `ids` are all of the target's."""
    check_label_file(path)
    sheet = read_sheet(path, names=("id", "label"))
    find = name_finder(tuple(ids))
    names, typed = as_text(sheet.column("id")), as_text(sheet.column("label"))
    given = TypedLabels(typed.tolist(), path, "cells", [sheet.decimal or "."] * len(typed))
    typed = typed.mask(coded_labels(given, data, task.labels.strata), "")
    labels: dict[int, Any] = {}
    outside = []
    for number, text in typed[typed != ""].items():
        name = names[number]
        where = f"{path}, row {number}"
        row = find(name)
        label = task.labels.read(text, where, sheet.decimal or ".")
        if row is None and (is_whole or not name):
            raise InputError(f"{where}: the target has no sample {name!r}. Keep the ids as given.")
        if row is None:
            outside.append(name)
        elif task.labels.to_json(labels.setdefault(row, label)) != task.labels.to_json(label):
            raise InputError(f"{where}: {name!r} has two different labels. Keep one.")
    if not (typed != "").any():
        form = task.defaults.budget.label_form
        cure = f"Label those pictures, and give {form}." if form else "Fill it in."
        raise InputError(f"The `label` column of {path} is empty. {cure}")
    if not labels:
        raise InputError(
            f"{path} labels none of the samples that trials were scored on. Fill in the `label` column of "
            "the file from `shiftune suggest-labels`."
        )
    if outside:
        logger.warning(
            "%d rows of %s, such as %r, are left out: trials were not scored on those samples, and cannot "
            "predict them here. Those from `shiftune suggest-labels` always count.",
            *(len(outside), path, outside[0]),
        )
    return labels
