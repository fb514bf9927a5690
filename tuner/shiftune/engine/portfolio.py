"""The configs that a search starts from. benchmarks/portfolio.py chooses them, for each kind of input."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from shiftune.specs.space import BACKBONE
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.inputs import kind_of, reads_columns
from shiftune_models.io.documents import check_version
from shiftune_models.methods import METHODS
from shiftune_models.methods.base import Method
from shiftune_models.methods.starts import usual_starts
from shiftune_models.tasks.base import Task
from shiftune_models.training.preparation import PreparedData

PORTFOLIO, PORTFOLIO_VERSION = Path(__file__).with_suffix(".json"), 1
MOST_STARTS = 10  # so that Optuna chooses half of a default search
_NEAREST = 2  # simple learners
_LEADING = 3  # of the portfolio, before what only this data calls for
# With two classes, any split of the photos pleases the score, so the learners that cluster most would lead.
_FOR_TWO_CLASSES_OF_PHOTOS: tuple[Start, ...] = (
    ("linear", {"view": "standardised", "pseudo_labels": True, "penalty": 30.0}),
    (
        "mcc",
        {
            "lambda_mcc": 0.35,
            "mcc_temperature": 2.9,
            "lr": 0.0083,
            "batch_norm": "none",
            "lambda_self_training": 0.76,
        },
    ),
    ("linear", {"view": "rebalanced", "penalty": 30.0}),
    ("linear", {"view": "standardised", "penalty": 30.0}),
    (
        "cdan",
        {
            "alpha_max": 7.8,
            "alpha_schedule": "constant",
            "lambda_domain": 0.38,
            "lr": 0.0016,
            "batch_norm": "joint",
            "lambda_mcc": 0.24,
            "lambda_self_training": 0.41,
        },
    ),
    ("propagation", {"view": "standardised", "neighbours": 3}),
    ("linear", {"view": "rebalanced", "pseudo_labels": True, "penalty": 30.0}),
    ("centroid", {"view": "standardised", "pseudo_labels": True}),
    ("mcc", {}),
    ("linear", {"view": "standardised", "pseudo_labels": True}),
)


def family(model: ModelConfig, task: Task) -> str:
    """The name of its portfolio."""
    name = "columns" if reads_columns(model) else "frozen " * model.frozen + kind_of(model).name
    return f"{task.name} of {name}"


@cache
def _portfolios() -> dict[str, list[Start]]:
    stored = json.loads(PORTFOLIO.read_bytes())
    check_version(stored["version"], PORTFOLIO_VERSION, "The portfolio")
    return stored["portfolios"]


def _is_simple(method: str) -> bool:
    return METHODS.find(method).learner != Method.learner


def starts_for(
    model: ModelConfig, prepared: PreparedData, methods: Sequence[str], is_simple: bool
) -> list[Start]:
    """Networks of these `methods`, and simple learners if the search has those."""
    task = prepared.domains.labelled.task
    found = _portfolios().get(family(model, task)) or (usual_starts(model, task) if is_simple else ())
    if family(model, task) == "classification of frozen images" and task.width == 2:
        found = _FOR_TWO_CLASSES_OF_PHOTOS
    starts = [(name, own) for name, own in found if (is_simple if _is_simple(name) else name in methods)]
    return completed_starts(starts, model, prepared) if is_simple else starts


def completed_starts(starts: Sequence[Start], model: ModelConfig, prepared: PreparedData) -> list[Start]:
    """With what only this data calls for: each joined backbone alone, and the classes' names."""
    starts = [suited(start, prepared) for start in starts]
    simple = [start for start in starts if _is_simple(start[0])]
    parts = model.parts() if model.joined else []
    own: list[Start] = [("names", {"view": "rebalanced"})] * (prepared.names is not None)
    own += [(name, {**given, BACKBONE: part.label}) for name, given in simple[:1] for part in parts]
    every = [*starts[:_LEADING], *own, *starts[_LEADING:]]
    return [start for n, start in enumerate(every) if start not in every[:n]][:MOST_STARTS]


def with_nearest(starts: Sequence[Start]) -> list[Start]:
    """And the first simple learners again, with most weight on the source that is nearest to the target."""
    simple = [start for start in starts if _is_simple(start[0])]
    first = dict(reversed(simple))  # of each method
    return [*starts, *((name, {**first[name], "sources": "nearest"}) for name in [*dict(simple)][:_NEAREST])]


def suited(start: Start, prepared: PreparedData) -> Start:
    """With what these labels allow."""
    method, own = start[0], dict(start[1])
    if own.get("link") == "log" and prepared.domains.labelled.task.zero is None:
        own["link"] = "plain"
    return method, own
