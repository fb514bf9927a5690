"""Replays of the regression searches: the ensemble's sharpness, and the interval's prior."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean, norm

import task_list as tasks
from corpus import recording
from harness import Bench, Job, Record, Rows, Table, points
from plain_models import regression as plain_trees
from searches import Search
from shiftune_models.tasks.regression import prior

_SHARPNESSES = (0, 1, 2, 3, 6)
_Z = norm.ppf(0.95)


def _replay(search: Search, bench: Bench) -> Record:
    """Return errors in the source labels' deviations."""
    found = recording(search, bench)
    task, selection = found.plan.task, found.stored.selection

    def error(outputs: np.ndarray) -> float:
        squares = np.square(task.outputs.predict(outputs) - found.truth[found.scored])
        return float(np.sqrt(np.average(squares, weights=found.stored.data.sizes)))

    plain = plain_trees(search.pair, bench)
    plain_error = plain["deviation"] * np.sqrt(1 - plain["plain"] / 100) / task.labels.scale.deviation
    ratios = {f"sharpness {x}": error(found.mixed(x)) / plain_error for x in _SHARPNESSES}
    return ratios | {"growth": error(found.outputs(selection.winner)) / selection.grounds["error"]}


def _rows(records: pd.DataFrame) -> Rows:
    ratios, growths = np.log(records.filter(like="sharpness")), np.log(records["growth"])
    chosen, held = [], []
    for name in records["group"].unique():
        own = records["group"] == name
        chosen += [*ratios.loc[own, ratios[~own].groupby(records["group"]).mean().mean().idxmin()]]
        held += [*(abs(growths[own] - growths[~own].mean()) <= _Z * growths[~own].std())]
    shipped = abs(growths - np.log(prior.GROWTH)) <= _Z * prior.LOG_DEVIATION
    figures = {f"RMSE over plain trees', at {x}": points(gmean(records[x]), 3) for x in ratios}
    figures |= {
        "The same, at the sharpness that the other sets prefer": points(np.exp(np.mean(chosen)), 3),
        "Growth of the error, and the deviation of its logarithm": (
            f"{np.exp(growths.mean()):.2f}, {growths.std():.2f}"
        ),
        "Intervals that hold, as shipped": f"{shipped.sum()} of {len(records)}",
        "The same, fitted on the other sets": f"{sum(held)} of {len(records)}",
    }
    return [{"Regression without labels": title, "Figure": text} for title, text in figures.items()]


_JOBS = [
    Job(f"replay.{Search(pair).name}", partial(_replay, Search(pair)), {"group": pair.group})
    for pair in tasks.REGRESSION
]
TABLES = [Table("regression_rules", _JOBS, _rows)]
