"""Simple learners, each on a view that brings the target to the source. They read vectors, in one step."""

from dataclasses import dataclass
from typing import ClassVar

from shiftune_models.configuration.recipe import SAMPLINGS, SOURCES
from shiftune_models.configuration.settings import Choice, Params, Range, setting
from shiftune_models.methods.base import Algorithm
from shiftune_models.tasks import task_named

VIEWS = Choice(("plain", "standardised", "rebalanced", "coral", "weighted", "invariant"))
_PENALTIES = Range(1e-6, 1e6)
_EITHER = Choice((False, True))


@dataclass(frozen=True)
class ViewSettings:
    view: str = setting("standardised", Choice((*VIEWS.options, "adjusted", "columns")), search=VIEWS)
    sampling: str = setting("natural", SAMPLINGS)
    sources: str = setting("pooled", SOURCES)


class Simple(Algorithm):
    learner = "simple"
    fits_at_once = True
    baselines: ClassVar[tuple[str, ...]] = ("linear",)
    unadapted: ClassVar[Params] = {
        "view": "plain",
        "pseudo_labels": False,
        "use_names": False,
        "sources": "pooled",
    }

    @classmethod
    def suits(cls, task: str) -> bool:
        return cls.name in task_named(task).defaults.simple_methods


class Centroid(Simple):
    """It predicts the class whose mean is nearest."""

    name = "centroid"
    baselines = ("centroid",)

    @dataclass(frozen=True)
    class Settings(ViewSettings):
        pseudo_labels: bool = setting(False, search=_EITHER)
        use_names: bool = setting(False)  # The classes' names contribute to the pseudo-labels.


class Linear(Simple):
    """This is logistic or ridge regression, with an L2 penalty."""

    name = "linear"

    @dataclass(frozen=True)
    class Settings(Centroid.Settings):
        penalty: float = setting(1.0, _PENALTIES, search=Range(0.1, 30, log=True))


class Trees(Simple):
    name = "trees"
    baselines = ("trees",)

    @dataclass(frozen=True)
    class Settings(ViewSettings):
        splits: str = setting("best", Choice(("best", "random")), search=Choice(("best", "random")))
        rounds: int = setting(100, Range(1, 100_000))
        leaves: int = setting(15, Range(2, 4096), search=Range(4, 63, log=True))
        link: str = setting("plain", Choice(("plain", "log")))  # of a regression


class Forest(Simple):
    """These are extremely randomised trees, whose defaults are scikit-learn's."""

    name = "forest"
    baselines = ("forest",)

    @dataclass(frozen=True)
    class Settings(ViewSettings):
        trees: int = setting(100, Range(1, 10_000))
        leaf: int = setting(1, Range(1, 100_000), search=Range(1, 20, log=True))  # rows, at least
        pseudo_labels: bool = setting(False, search=_EITHER)


class Names(Simple):
    """A linear model learns only the labels that the classes' names give the target."""

    name = "names"
    needs_names = True

    @dataclass(frozen=True)
    class Settings(ViewSettings):
        neighbours: int = setting(5, Range(1, 1000), search=Range(3, 20, log=True))
        penalty: float = setting(1.0, _PENALTIES)


class Propagation(Simple):
    """A linear model learns the labels that result from spreading its guesses over the target."""

    name = "propagation"

    @dataclass(frozen=True)
    class Settings(Names.Settings):
        use_names: bool = setting(False)


class Discriminant(Simple):
    """Linear discriminant analysis learns, round by round, what varies within the target's classes."""

    name = "discriminant"

    @dataclass(frozen=True)
    class Settings(ViewSettings):
        neighbours: int = setting(3, Range(1, 1000), search=Range(2, 12, log=True))
        shrinkage: float = setting(0.3, _PENALTIES, search=Range(0.03, 3, log=True))
        directions: int = setting(0, Range(0, 512))  # of the target, for each class. With 0, all count.
        source_weight: float = setting(0.3, _PENALTIES)  # of a row, beside a guessed one
        use_names: bool = setting(False)


class Tfidf(Simple):
    """A linear model reads a text's words and pairs of words, each weighted by how rare it is."""

    name = "tfidf"
    learner = "terms"
    baselines = ("tfidf",)

    @dataclass(frozen=True)
    class Settings:
        penalty: float = setting(0.1, _PENALTIES, search=Range(0.01, 1, log=True))
        pseudo_labels: bool = setting(False, search=_EITHER)
        sampling: str = setting("natural", SAMPLINGS)
        sources: str = setting("pooled", SOURCES)


class Ensemble(Algorithm):
    """It predicts a weighted mean of the outputs of its config's `members`."""

    name = "ensemble"
    learner = "ensemble"

    @dataclass(frozen=True)
    class Settings:
        student: float = setting(0.0, Range(0.0, 0.9))  # the share of a model that the members teach


METHODS = (Linear, Trees, Forest, Centroid, Propagation, Discriminant, Names, Tfidf, Ensemble)
