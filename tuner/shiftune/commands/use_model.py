"""The commands that need only a model. They are the learning package's own, with the home's cache."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import shiftune_models
from shiftune.system.cache import using_cache

if TYPE_CHECKING:
    from shiftune_models import (
        Decision,
        Drift,
        Evaluation,
        Explanation,
        Predictor,
        decide,
        drift,
        evaluate,
        explain,
        export,
        predict,
    )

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

_USE_THE_CACHE = ("decide", "drift", "evaluate", "explain", "predict")


def _at_home(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a function the home's cache, in which a search may have encoded its samples already."""

    @functools.wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        with using_cache() as folder:
            return function(*arguments, **{"cache": folder, "show_progress": True} | options)

    run.__module__ = __name__
    return run


@functools.cache
def __getattr__(name: str) -> Any:
    """Import each when it is first used, since `export` needs ONNX and the others do not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(shiftune_models, name)
    return _at_home(found) if name in _USE_THE_CACHE else found
