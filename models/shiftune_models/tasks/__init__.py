"""The tasks, by name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from shiftune_models.registry import Registry
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.classification.task import Classification

TASKS = Registry[type[Task]]("task", Classification)


def fit_task(typed: TypedLabels, role: str) -> Task:
    """Later tasks are asked first. The first of all takes any labels, or says why not."""
    return next(task for each in reversed(TASKS.values()) if (task := each.fit(typed, role)))


def stored_task(document: Mapping[str, Any]) -> Task:
    """From a document that holds its `to_dict`. Version 1 named no task."""
    found: Any = TASKS.find(document.get("task", Classification.name))
    values = {item.name: document[item.name] for item in fields(found) if item.name in document}
    return found(**{key: tuple(x) if isinstance(x, list) else x for key, x in values.items()})
