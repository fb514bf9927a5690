"""The simple learners to start from where no portfolio suits the data, the most useful first."""

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.inputs import kind_of
from shiftune_models.methods import METHODS
from shiftune_models.tasks.base import Task


def usual_starts(model: ModelConfig, task: Task) -> list[Start]:
    own = kind_of(model).networks.starts(model, task)
    starts = (_FOR_FEATURES if task.has_classes else _FOR_AMOUNTS_FROM_FEATURES) if own is None else own
    return [(name, params) for name, params in starts if METHODS.find(name).suits(task.name)]


_FOR_FEATURES: tuple[Start, ...] = (
    ("propagation", {"view": "rebalanced", "neighbours": 3}),
    ("centroid", {"view": "rebalanced", "pseudo_labels": True}),
    ("linear", {"view": "rebalanced", "pseudo_labels": True}),
    ("propagation", {"view": "rebalanced", "neighbours": 8}),
)
_FOR_AMOUNTS_FROM_FEATURES: tuple[Start, ...] = tuple(
    ("linear", {"view": view, "penalty": penalty})
    for view in ("standardised", "weighted")
    for penalty in (300.0, 30.0, 3000.0)
)
