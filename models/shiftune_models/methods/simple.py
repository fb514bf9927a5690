"""Simple learners, each on a view that brings the target to the source. They read vectors, in one step."""

from dataclasses import dataclass
from typing import ClassVar

from shiftune_models.configuration.recipe import SOURCES
from shiftune_models.configuration.settings import Choice, Params, Range, setting
from shiftune_models.methods.base import Algorithm

VIEWS = Choice(("plain", "standardised", "rebalanced", "coral", "weighted", "invariant"))
_ALL_VIEWS = Choice((*VIEWS.options, "adjusted", "columns"))
_PENALTIES = Range(1e-6, 1e6)
_EITHER = Choice((False, True))


@dataclass(frozen=True)
class ViewSettings:
    view: str = setting("standardised", _ALL_VIEWS, search=VIEWS)
    sampling: str = setting("natural", Choice(("natural", "balanced")))
    sources: str = setting("pooled", SOURCES)


@dataclass(frozen=True)
class CentroidSettings(ViewSettings):
    pseudo_labels: bool = setting(False, search=_EITHER)
    use_names: bool = setting(False)  # to teach the pseudo-labels


@dataclass(frozen=True)
class LinearSettings(CentroidSettings):
    penalty: float = setting(1.0, _PENALTIES, search=Range(0.1, 30, log=True))


@dataclass(frozen=True)
class TreeSettings(ViewSettings):
    splits: str = setting("best", Choice(("best", "random")), search=Choice(("best", "random")))
    rounds: int = setting(100, Range(1, 100_000))
    leaves: int = setting(15, Range(2, 4096), search=Range(4, 63, log=True))
    link: str = setting("plain", Choice(("plain", "log")))  # of a regression


@dataclass(frozen=True)
class SpreadingSettings(ViewSettings):
    neighbours: int = setting(5, Range(1, 1000), search=Range(3, 20, log=True))
    penalty: float = setting(1.0, _PENALTIES)


@dataclass(frozen=True)
class PropagationSettings(SpreadingSettings):
    use_names: bool = setting(False)


@dataclass(frozen=True)
class DiscriminantSettings(ViewSettings):
    neighbours: int = setting(3, Range(1, 1000), search=Range(2, 12, log=True))
    shrinkage: float = setting(0.3, _PENALTIES, search=Range(0.03, 3, log=True))
    use_names: bool = setting(False)


@dataclass(frozen=True)
class TfidfSettings:
    penalty: float = setting(0.1, _PENALTIES, search=Range(0.01, 1, log=True))
    pseudo_labels: bool = setting(False, search=_EITHER)
    sampling: str = setting("natural", Choice(("natural", "balanced")))
    sources: str = setting("pooled", SOURCES)


class Simple(Algorithm):
    learner = "simple"
    fits_at_once = True
    unadapted: ClassVar[Params] = {
        "view": "plain",
        "pseudo_labels": False,
        "use_names": False,
        "sources": "pooled",
    }


class Linear(Simple):
    """Logistic or ridge regression, with an L2 penalty."""

    name, Settings, baselines = "linear", LinearSettings, ("linear",)


class Trees(Simple):
    """Gradient-boosted trees."""

    name, Settings, baselines = "trees", TreeSettings, ("trees",)
    packages = ("lightgbm",)


class Centroid(Simple):
    """The class whose mean is nearest."""

    name, Settings, baselines = "centroid", CentroidSettings, ("centroid",)
    tasks = ("classification",)


class Propagation(Simple):
    """A linear model that learns the labels which its own guesses spread to along the target's neighbours."""

    name, Settings, baselines = "propagation", PropagationSettings, ("linear",)
    tasks = ("classification",)


class Discriminant(Simple):
    """Linear discriminant analysis that learns, round by round, what varies within the target's classes."""

    name, Settings, baselines = "discriminant", DiscriminantSettings, ("linear",)
    tasks = ("classification",)


class Names(Simple):
    """A linear model that learns only the labels which the classes' names give the target."""

    name, Settings, baselines = "names", SpreadingSettings, ("linear",)
    needs_names = True
    tasks = ("classification",)


class Tfidf(Simple):
    """A linear model of a text's words and pairs of words, each weighted by how rare it is."""

    name, Settings, baselines, learner = "tfidf", TfidfSettings, ("tfidf",), "terms"


class Ensemble(Algorithm):
    """A weighted mean of the probabilities of its config's `members`."""

    name, learner = "ensemble", "ensemble"
