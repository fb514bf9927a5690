"""The configs that a search starts from. benchmarks/portfolio.py chooses them, for each kind of input."""

import json
from collections.abc import Sequence
from pathlib import Path

from shiftune.specs.space import BACKBONE
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.inputs import kind_of, reads_columns
from shiftune_models.methods import METHODS
from shiftune_models.methods.starts import usual_starts
from shiftune_models.tasks.base import Task
from shiftune_models.training.preparation import PreparedData

PORTFOLIO = Path(__file__).with_suffix(".json")
MOST_STARTS = 10  # with those that only this data calls for, unless the portfolio itself has more
_NEAREST = 2  # simple learners
_LEADING = 3  # of the portfolio, before what only this data calls for


def starts_for(
    model: ModelConfig, prepared: PreparedData, methods: Sequence[str], adds_simple: bool
) -> list[Start]:
    """Return the starts that are networks of these `methods`, or simple learners if the search adds those."""
    task = prepared.domains.labelled.task
    if task.defaults.portfolio:
        wanted = {*methods, *(name for method in methods for name in METHODS.find(method).baselines)}
        return [start for start in task.defaults.portfolio if start[0] in wanted]
    found = _portfolio(model, task) or (usual_starts(model, task) if adds_simple else ())
    starts = [(name, own) for name, own in found if (adds_simple if _is_simple(name) else name in methods)]
    if not adds_simple:
        return starts
    if not task.amounts or task.amounts.zero is None:  # Labels without a floor have no logarithm.
        starts = [
            (name, {**own, "link": "plain"} if own.get("link") == "log" else own) for name, own in starts
        ]
    special: list[Start] = [] if prepared.names is None else [("names", {"view": "rebalanced"})]
    if model.joined:
        first = [start for start in starts if _is_simple(start[0])][:1]
        special += [(name, {**own, BACKBONE: part.label}) for name, own in first for part in model.parts()]
    every = [*starts[:_LEADING], *special, *starts[_LEADING:]]
    distinct = [start for n, start in enumerate(every) if start not in every[:n]]
    return distinct[: max(MOST_STARTS, len(starts))]


def with_nearest(starts: Sequence[Start]) -> list[Start]:
    """Add the first simple learners again, with most weight on the source that is nearest to the target."""
    again: dict[str, Start] = {}
    for name, own in starts:
        if _is_simple(name):
            again.setdefault(name, (name, {**own, "sources": "nearest"}))
    # They come before a long portfolio's end, for which a search may have no room.
    return [*starts[:MOST_STARTS], *list(again.values())[:_NEAREST], *starts[MOST_STARTS:]]


def _portfolio(model: ModelConfig, task: Task) -> Sequence[Start] | None:
    """Prefer one for this number of classes. With two, any split of photos pleases the score."""
    portfolios: dict[str, list[Start]] = json.loads(PORTFOLIO.read_bytes())["portfolios"]
    inputs = "columns" if reads_columns(model) else "frozen " * model.frozen + kind_of(model).name
    family = f"{task.name} of {inputs}"
    return portfolios.get(f"{family} with {len(task.labels.classes)} classes") or portfolios.get(family)


def _is_simple(method: str) -> bool:
    return METHODS.find(method).fits_at_once
