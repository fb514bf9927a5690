"""The configs that a search starts from. benchmarks/portfolio.py chooses them, for each kind of input."""

import json
from collections.abc import Sequence
from pathlib import Path

from shiftune.specs.space import BACKBONE
from shiftune_models.configuration.config import ModelConfig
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
_LEADING = 3  # of the portfolio, before what only this data calls for


def family(model: ModelConfig, task: Task) -> str:
    """The name of its portfolio."""
    name = "columns" if reads_columns(model) else "frozen " * model.frozen + kind_of(model).name
    return f"{task.name} of {name}"


def starts_for(
    model: ModelConfig, prepared: PreparedData, methods: Sequence[str], is_simple: bool
) -> list[Start]:
    """Networks of these `methods`, and simple learners if the search has those."""
    stored, task = json.loads(PORTFOLIO.read_bytes()), prepared.domains.labelled.task
    check_version(stored["version"], PORTFOLIO_VERSION, "The portfolio")
    found = stored["portfolios"].get(family(model, task)) or (usual_starts(model, task) if is_simple else ())
    starts = [
        (name, own)
        for name, own in found
        if (name in methods if issubclass(METHODS.find(name), Method) else is_simple)
    ]
    return completed_starts(starts, model, prepared) if is_simple else starts


def completed_starts(starts: Sequence[Start], model: ModelConfig, prepared: PreparedData) -> list[Start]:
    """With each joined backbone alone, under the first simple learner, and with the classes' names."""
    starts = [suited(start, prepared) for start in starts]
    simple = [start for start in starts if not issubclass(METHODS.find(start[0]), Method)]
    parts = model.parts() if model.joined else []
    own: list[Start] = [("names", {"view": "rebalanced"})] * (prepared.names is not None)
    own += [(name, {**given, BACKBONE: part.label}) for name, given in simple[:1] for part in parts]
    every = [*starts[:_LEADING], *own, *starts[_LEADING:]]
    return [start for n, start in enumerate(every) if start not in every[:n]][:MOST_STARTS]


def suited(start: Start, prepared: PreparedData) -> Start:
    """With what these labels allow."""
    method, own = start[0], dict(start[1])
    if own.get("link") == "log" and prepared.domains.labelled.task.zero is None:
        own["link"] = "plain"
    return method, own
