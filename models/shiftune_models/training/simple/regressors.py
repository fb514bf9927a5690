"""A simple method's regression: its values, their usual error, and both beyond the source's range."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, TrainConfig
from shiftune_models.inference.simple_model import Head, LogLink, Regressor
from shiftune_models.methods.simple import Trees
from shiftune_models.tasks.base import Task
from shiftune_models.training.simple import extrapolation, heads
from shiftune_models.training.simple.heads import Rows

_SPREAD_TREES = Trees.Settings(rounds=40, leaves=8)
_MOST_TRIED = 30  # columns, at a split of the forest


@dataclass(frozen=True)
class _Linear:
    settings: Any
    train: TrainConfig

    def regressor(
        self, rows: Rows, target: Array, form: extrapolation.Form | None, zero: float | None
    ) -> Regressor:
        return Regressor(heads.fit_ridge(rows, self.settings.penalty))

    def spread(self, errors: Rows) -> Head:
        return heads.fit_ridge(errors, self.settings.penalty + len(errors.labels))


class _Trees(_Linear):
    def regressor(
        self, rows: Rows, target: Array, form: extrapolation.Form | None, zero: float | None
    ) -> Regressor:
        return extrapolation.fit_regressor(rows, target, form, self.settings, zero, self.train)

    def spread(self, errors: Rows) -> Head:
        return heads.fit_trees(errors, 1, _SPREAD_TREES, self.train)


class _Forest(_Trees):
    def regressor(
        self, rows: Rows, target: Array, form: extrapolation.Form | None, zero: float | None
    ) -> Regressor:
        """The trees learn what a trend leaves. Alone, they would make steps of what is mostly a slope."""
        form = form or extrapolation.LINE
        link = None if form.origin is None else LogLink(np.array([form.origin]))
        rows = replace(rows, labels=(rows.labels - link.zero).clip(0)) if link else rows
        trend = extrapolation.fit_trend(rows, target, form)
        start = trend(rows.seen)
        # This is nearly the logarithm of the ratio, and is finite for an amount of 0.
        left = 2 * np.log((1 + rows.labels / np.exp(start)) / 2) if link else rows.labels - start
        sizes = self.settings.trees, self.settings.leaf, min(_MOST_TRIED / rows.seen.shape[1], 1.0)
        forest = heads.fit_forest(replace(rows, labels=left), 1, self.train.seed, *sizes)
        return Regressor(forest, trend, link)


_FITTERS = {"linear": _Linear, "trees": _Trees, "forest": _Forest}


def fit_regression(
    config: Config, settings: Any, task: Task, rows: Rows, source_count: int, target: Array
) -> dict[str, Any]:
    """Return the parts of the model. The source's rows come first, and `target` is as its view shows it."""
    amounts, fitter = task.amounts, _FITTERS[config.method](settings, config.train)
    assert amounts is not None
    edge = None
    if config.train.extrapolates:
        edge = extrapolation.check_edge(rows[:source_count], target, amounts.origin(rows.labels))
    regressor = fitter.regressor(rows, target, edge.form if edge else None, amounts.zero)
    spread = fitter.spread(heads.log_errors(rows, regressor(rows.seen)))
    return vars(regressor) | {"spread": spread, "widening": edge and edge.widening}
