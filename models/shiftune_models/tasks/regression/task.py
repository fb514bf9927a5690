"""The task, and what a search of it tries by default."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.parts import SearchDefaults, TypedLabels
from shiftune_models.tasks.regression.calibration import IntervalWidth
from shiftune_models.tasks.regression.estimates import ErrorEstimates
from shiftune_models.tasks.regression.labels import NumberLabels, Scale
from shiftune_models.tasks.regression.metrics import SKILL, Errors
from shiftune_models.tasks.regression.outputs import ValueAndSpread, ValuesWithMargins
from shiftune_models.tasks.regression.reading import NumberReading, read_values
from shiftune_models.tasks.regression.selector import ErrorSelector

_STRATA = 5


class RegressionDefaults(SearchDefaults):
    uses_overlap = True
    simple_methods = ("linear", "trees", "forest", "tfidf")
    starts = tuple(
        ("linear", {"view": view, "penalty": penalty})
        for view in ("standardised", "weighted")
        for penalty in SearchDefaults.penalties
    )

    def space(self, metric: str | None, is_skewed: bool, is_tuned: bool) -> dict[str, Any]:
        """Turn off dropout, which is noise on the answer, and avoid SGD, which often diverges on squares."""
        return {"dropout": 0.0, "optimizer": "adamw"} if is_tuned else {"dropout": 0.0}

    def metric(self, named: str | None, is_skewed: bool, has_rule: bool) -> str:
        return "mae" if named == "mae" else SKILL

    def source_metric(self, named: str | None) -> None:
        return None


@dataclass(frozen=True)
class Regression(Scale, Task):
    name = "regression"
    reading = NumberReading()
    defaults = RegressionDefaults()
    calibration = IntervalWidth()

    @classmethod
    def fit(cls, typed: TypedLabels, role: str, data: DataConfig) -> Self:
        values, unit = read_values(typed)
        values = np.sort(values)  # so that the order of rows cannot change a sum
        lowest, highest = float(values[0]), float(values[-1])
        if lowest == highest:
            raise InputError(f"Every label of the {role} {typed.path} is {lowest:g}. Give several values.")
        distinct = np.unique(values)
        above = np.searchsorted(distinct, np.quantile(values, np.arange(1, _STRATA) / _STRATA), "right")
        above = np.unique(above.clip(1, len(distinct) - 1))
        edges = tuple(((distinct[above - 1] + distinct[above]) / 2).tolist())
        return cls(float(values.mean()), float(values.std()), edges, lowest, highest, unit, data.label_floor)

    @property
    def labels(self) -> NumberLabels:
        return NumberLabels(self)

    @property
    def head(self) -> ValueAndSpread:
        return ValueAndSpread(self.labels)

    @property
    def outputs(self) -> ValuesWithMargins:
        return ValuesWithMargins(self.labels)

    @property
    def metrics(self) -> Errors:
        return Errors(self.labels, self.outputs)

    @property
    def selector(self) -> ErrorSelector:
        return ErrorSelector(self.labels, self.outputs, self.metrics)

    @property
    def estimates(self) -> ErrorEstimates:
        return ErrorEstimates(self.labels, self.outputs, self.metrics)

    @property
    def amounts(self) -> NumberLabels:
        return self.labels
