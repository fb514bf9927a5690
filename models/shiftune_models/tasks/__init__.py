"""The tasks, by name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from shiftune_models.errors import InputError
from shiftune_models.registry import Registry
from shiftune_models.tasks.base import Task, TypedLabels
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.regression.task import Regression

TASKS = Registry[type[Task]]("task", Classification, Regression)


def guess_task(typed: TypedLabels, surely: bool = False) -> str | None:
    """The task that these labels call for, unless they are classes."""
    return next((name for name, task in TASKS.items() if task.claims(typed, surely)), None)


def fit_task(typed: TypedLabels, role: str, name: str | None = None) -> Task:
    """Without a name, the labels have to be classes."""
    if name is None and (other := guess_task(typed, surely=True)):
        raise InputError(
            f"{typed.path} seems to hold continuous labels: {len(set(typed.texts)):,} different numbers. Set "
            f"data.task in the config to {other}, or to {Classification.name} if they are classes."
        )
    return TASKS.find(name or Classification.name).fit(typed, role)


def stored_task(document: Mapping[str, Any]) -> Task:
    """From a document that holds its `to_dict`. Version 1 named no task."""
    found: Any = TASKS.find(document.get("task", Classification.name))
    values = {item.name: document[item.name] for item in fields(found) if item.name in document}
    return found(**{key: tuple(x) if isinstance(x, list) else x for key, x in values.items()})
