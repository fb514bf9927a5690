"""A simple method's regression: its values, their usual error, and both beyond the source's range."""

from dataclasses import dataclass
from typing import Any

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, TrainConfig
from shiftune_models.inference.simple_model import Head, Regressor
from shiftune_models.methods.simple import Trees
from shiftune_models.tasks.base import Task
from shiftune_models.training.simple import extrapolation, heads
from shiftune_models.training.simple.heads import Rows

_SPREAD_TREES = Trees.Settings(rounds=40, leaves=8)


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
        return Regressor(heads.fit_forest(rows, 1, self.train.seed, self.settings.trees, self.settings.leaf))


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
