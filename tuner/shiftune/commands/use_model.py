"""The commands that need only a model. They are the learning package's own, with the home's cache."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import shiftune_models
from shiftune.system.cache import using_cache
from shiftune_models import Decision, Drift, Evaluation, Explanation, Predictor, export

__all__ = [
    "Decision",
    "Drift",
    "Evaluation",
    "Explanation",
    "Predictor",
    "decide",
    "drift",
    "evaluate",
    "explain",
    "export",
    "predict",
]

F = TypeVar("F", bound=Callable[..., Any])


def _at_home(function: F) -> F:
    """Give a function the home's cache, in which a search may have encoded its samples already."""

    @functools.wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        with using_cache() as folder:
            return function(*arguments, **{"cache": folder, "show_progress": True} | options)

    run.__module__ = __name__
    return cast(F, run)


decide = _at_home(shiftune_models.decide)
drift = _at_home(shiftune_models.drift)
evaluate = _at_home(shiftune_models.evaluate)
explain = _at_home(shiftune_models.explain)
predict = _at_home(shiftune_models.predict)
