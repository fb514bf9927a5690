"""Simple learners, each on a view that brings the target to the source. They read vectors, in one step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from shiftune_models.configuration.settings import Choice, Params, Range, Value, setting
from shiftune_models.methods.base import Algorithm

VIEWS = Choice(("plain", "standardised", "rebalanced", "coral", "weighted", "invariant"))
_EITHER = Choice((False, True))


@dataclass(frozen=True)
class ViewSettings:
    view: str = setting("standardised", VIEWS, search=VIEWS)
    sampling: str = setting("natural", Choice(("natural", "balanced")))


@dataclass(frozen=True)
class CentroidSettings(ViewSettings):
    pseudo_labels: bool = setting(False, search=_EITHER)


@dataclass(frozen=True)
class LinearSettings(CentroidSettings):
    penalty: float = setting(1.0, Range(1e-6, 1e6), search=Range(0.1, 30, log=True))


@dataclass(frozen=True)
class TreeSettings(ViewSettings):
    splits: str = setting("best", Choice(("best", "random")), search=Choice(("best", "random")))
    rounds: int = setting(100, Range(1, 100_000))
    leaves: int = setting(15, Range(2, 4096), search=Range(4, 63, log=True))


@dataclass(frozen=True)
class PropagationSettings(ViewSettings):
    neighbours: int = setting(5, Range(1, 1000), search=Range(3, 20, log=True))


class Simple(Algorithm):
    learner, tasks = "simple", ("classification",)
    unadapted: ClassVar[Params] = {"view": "plain", "pseudo_labels": False}


class Linear(Simple):
    """Logistic regression with an L2 penalty."""

    name, Settings, baselines = "linear", LinearSettings, ("linear",)


class Trees(Simple):
    """Gradient-boosted trees."""

    name, Settings, baselines = "trees", TreeSettings, ("trees",)


class Centroid(Simple):
    """The class whose mean is nearest."""

    name, Settings, baselines = "centroid", CentroidSettings, ("centroid",)


class Propagation(Simple):
    """A linear model that learns the labels which its own guesses spread to along the target's neighbours."""

    name, Settings, baselines = "propagation", PropagationSettings, ("linear",)


class Ensemble(Algorithm):
    """A weighted mean of the probabilities of its config's `members`."""

    name, learner, tasks = "ensemble", "ensemble", ("classification",)


Start = tuple[str, Mapping[str, Value]]
_MOVED = ("standardised", "rebalanced", "coral")

# What a search of tables or vectors tries if it names no method, the most useful first.
STARTS: tuple[Start, ...] = (
    *(
        (method, {"view": view, **own})
        for view in _MOVED
        for method, own in (("linear", {}), ("trees", {"splits": "random"}), ("trees", {}))
    ),
    *(("linear", {"view": view, "pseudo_labels": True}) for view in ("plain", "standardised")),
    *((method, {"view": "weighted"}) for method in ("linear", "trees")),
    ("trees", {"view": "invariant"}),
)
# The same for a frozen backbone's features, where neighbours tell more and single columns less.
FEATURE_STARTS: tuple[Start, ...] = (
    ("propagation", {"view": "rebalanced", "neighbours": 3}),
    ("centroid", {"view": "rebalanced", "pseudo_labels": True}),
    ("linear", {"view": "rebalanced", "pseudo_labels": True}),
    ("propagation", {"view": "rebalanced", "neighbours": 8}),
)
