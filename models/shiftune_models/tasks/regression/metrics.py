"""How far a regression's values lie from the labels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.estimate import show_number
from shiftune_models.tasks.intervals import bootstrap, effective_count, wilson
from shiftune_models.tasks.parts import Metrics
from shiftune_models.tasks.regression.labels import NumberLabels
from shiftune_models.tasks.strata import or_ones

SKILL = "skill"  # what labels choose by: 1 - the squared error over the source's variance


def error_of(metric: str) -> tuple[str, int]:
    """Return the error that stands for a served metric, and the power whose mean it takes."""
    return ("mae", 1) if metric == "mae" else ("rmse", 2)


class Errors(Metrics):
    primary_name = "r2"
    names = ("rmse", "r2", "mae")

    labels: NumberLabels

    def sample_scores(self, predictions: Array, labels: Array) -> Array:
        return 1 - np.square(predictions - labels)

    def primary(
        self, predictions: Array, labels: Array, balanced: bool = False, weights: Array | None = None
    ) -> float:
        """Return R². Labels that are all alike are given the variance of the source's."""
        error = np.average(np.square(predictions - labels), weights=weights)
        return float(1 - error / (np.cov(labels, aweights=weights, bias=True) if np.ptp(labels) else 1))

    def score(self, metric: str, outputs: Array, labels: Array, weights: Array | None = None) -> float:
        """Return 1 less the square of that error, in the source's deviations."""
        errors = np.abs(self.outputs.predict(outputs) - labels)
        _, power = error_of(metric)
        return float(1 - np.average(errors**power, weights=weights) ** (2 / power))

    def losses(self, outputs: Array, labels: Array) -> Array:
        return np.square(self.outputs.predict(outputs) - labels)

    def report(
        self, outputs: Array, labels: Array, typed: Sequence[str] = (), weights: Array | None = None
    ) -> dict[str, Any]:
        errors = np.abs(self.outputs.predict(outputs) - labels)
        weights = or_ones(weights, labels)
        centred = labels - np.average(labels, weights=weights)
        terms = np.column_stack([errors**2, errors, centred, centred**2])
        is_covered = errors <= outputs[:, 1]
        if self.labels.least is not None:  # No interval reaches below the floor.
            is_covered &= labels >= self.labels.least
        coverage = float(np.average(is_covered, weights=weights))
        figures: dict[str, Callable[[Array], Array]] = {
            "rmse": lambda x: np.sqrt(x[0]) * self.labels.scale.deviation,
            "mae": lambda x: x[1] * self.labels.scale.deviation,
            "r2": lambda x: 1 - x[0] / (x[3] - x[2] ** 2 if np.ptp(labels) else 1),
        }
        means = np.average(terms, axis=0, weights=weights)
        intervals = {name: bootstrap(terms, figure, weights) for name, figure in figures.items()}
        return {
            **{name: float(figure(means)) for name, figure in figures.items()},
            "coverage": coverage,
            "intervals": intervals | {"coverage": wilson(coverage, effective_count(weights))},
        }

    def summary(self, report: Mapping[str, Any], samples: str) -> str:
        errors = (
            f"RMSE {show_number(report['rmse'])}, MAE {show_number(report['mae'])}, R² {report['r2']:.3f}"
        )
        return f"{errors}, on {samples}. The 90% intervals hold {report['coverage']:.1%} of them."

    def beside_chance(self, balanced_score: float, chance: float) -> tuple[str, str]:
        return f"an R² of {balanced_score:.2f}", "a constant has 0"

    def validation_curves(self, outputs: Array, labels: Array, weights: Array | None) -> dict[str, float]:
        return {f"validation_{SKILL}": self.score(SKILL, outputs, labels, weights)}
