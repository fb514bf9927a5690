"""The simple learners that a search tries if it names no method, the most useful first."""

from collections.abc import Sequence

from shiftune_models.configuration.config import ModelConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.inputs import kind_of
from shiftune_models.tasks.base import Task

_FOR_COLUMNS: tuple[Start, ...] = (
    *(
        (method, {"view": view, **own})
        for view in ("standardised", "rebalanced", "coral")
        for method, own in (("linear", {}), ("trees", {"splits": "random"}), ("trees", {}))
    ),
    *(("linear", {"view": view, "pseudo_labels": True}) for view in ("plain", "standardised")),
    *((method, {"view": "weighted"}) for method in ("linear", "trees")),
    ("trees", {"view": "invariant"}),
)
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
    kind = kind_of(model)
    if (own := kind.starts(model, task)) is not None:
        return own
    if task.has_classes:
        return _FOR_FEATURES if model.frozen else _FOR_COLUMNS
    if model.frozen or not kind.holds_causes:
        return _FOR_AMOUNTS_FROM_FEATURES
    links = ("plain",) if task.zero is None else ("log", "plain")
    found: list[Start] = [
        ("trees", {"view": view, "link": link, "splits": splits, "rounds": rounds})
        for view, own_links in (("adjusted", links), ("weighted", links[:1]), ("standardised", links[:1]))
        for link in own_links
        for splits, rounds in (("random", 400), ("best", 200))
    ]
    found += [("linear", {"view": view}) for view in ("adjusted", "standardised")]
    return [*found, ("trees", {"view": "invariant", "link": links[0], "rounds": 200})]
