"""The tasks, by name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.registry import Registry
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.parts import Decisions, Refitting, TypedLabels

_USUAL = "classification"
TASKS = Registry[type[Task]](
    "task",
    classification=f"{__name__}.classification.task:Classification",
    multilabel=f"{__name__}.multilabel.task:Multilabel",
    regression=f"{__name__}.regression.task:Regression",
    segmentation=f"{__name__}.segmentation.task:Segmentation",
    detection=f"{__name__}.detection.task:Detection",
)


def task_named(name: str | None) -> type[Task]:
    """Return the task that data.task names. No name means classification."""
    return TASKS.find(name or _USUAL)


def guess_task(typed: TypedLabels, surely: bool = False) -> str | None:
    """Return the name of the task that these labels call for, or None if they are classes."""
    return next((name for name, task in TASKS.items() if task.reading.claims(typed, surely)), None)


def fit_task(typed: TypedLabels, role: str, data: DataConfig) -> Task:
    """Return the task of `data`, fitted to these labels."""
    other = None if data.task else guess_task(typed, surely=True)
    if other:
        raise InputError(
            f"{typed.path} seems to hold labels for {other}: {len(set(typed.texts)):,} different ones. Set "
            f"data.task in the config to {other}, or to {_USUAL} if they are classes."
        )
    task = task_named(data.task).fit(typed, role, data)
    if data.unknown_classes and task.labels.open_set is None:
        raise InputError(f"There are no classes in {task.name}. Leave out data.unknown_classes.")
    return task


def stored_task(document: Mapping[str, Any]) -> Task:
    """Return the task whose `to_dict` the document holds."""
    found: Any = task_named(document.get("task"))
    values = {item.name: document[item.name] for item in fields(found) if item.name in document}
    return found(**{key: tuple(x) if isinstance(x, list) else x for key, x in values.items()})


def decisions_of(task: Task) -> Decisions:
    """Return the task's decision rules, or refuse if it has none."""
    if task.decisions is None:
        raise InputError(f"A decision is between classes, and {task.name} has none. Leave it out.")
    return task.decisions


def refitting_of(task: Task) -> Refitting:
    if task.head.refitting is None:
        raise InputError(f"The method refit cannot do {task.name}. Choose another.")
    return task.head.refitting
