"""The simple learners to start from where no portfolio suits the data, the most useful first."""

from collections.abc import Sequence

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.inputs import kind_of
from shiftune_models.tasks.base import Task

# Among a frozen backbone's features, neighbours tell more and single columns less.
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


def usual_starts(model: ModelConfig, task: Task) -> Sequence[Start]:
    if (own := kind_of(model).starts(model, task)) is not None:
        return own
    return _FOR_FEATURES if task.has_classes else _FOR_AMOUNTS_FROM_FEATURES
