"""The constants of the method `refit`: its own against others, and a choice that leaves out each data set."""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

import task_list as tasks
from corpus import recording
from harness import Bench, Job, Record, Rows, Table, points
from labels import Replay
from searches import Search

_PACKAGE = "shiftune_models.training.refit"
_OWN = "As it is"
_VARIANTS = {
    _OWN: {},
    "Fixed shares": {"recipe._PRIOR_STRENGTH": 1e4},
    "Shares by the labels alone": {"recipe._PRIOR_STRENGTH": 0.1},
    "The kernel alone": {"recipe._PRIOR": (1.0, 0.0, 0.0), "recipe._PRIOR_STRENGTH": 1e4},
    "A narrower kernel": {"space._SHARPNESS": (2.0, 8.0)},
    "All columns alike": {"space._LEAST_RELEVANCE": 1e3},
}


def _gains(search: Search, bench: Bench) -> Record:
    """Return what 30 suggested labels gain in the served metric: in points, or in per cent of the error."""
    replay = Replay(recording(search, bench))
    chances, gains = replay.suggested(30), {}
    for title, constants in _VARIANTS.items():
        with ExitStack() as stack:
            for name, value in constants.items():
                stack.enter_context(patch(f"{_PACKAGE}.{name}", value))
            found = replay.chosen(list(chances), chances, True)
        before, after = found["unlabelled"], found["served"]
        gains[title] = 100 * (after - before if replay.task.labels.classes else np.log(before / after))
    return gains


def _rows(records: pd.DataFrame) -> Rows:
    columns = {}
    for task, own in records.groupby("task", sort=False):
        sets = own.groupby("set")[list(_VARIANTS)].mean()
        left_out = np.mean([sets.loc[name, sets.drop(name).mean().idxmax()] for name in sets.index])
        columns[task] = {**sets.mean(), "The best on the other sets": left_out}
    table = pd.DataFrame(columns).map(points).rename_axis("Gain of 30 labels")
    return table.reset_index().to_dict("records")


_JOBS = [
    Job(f"refit.{pair.name}", partial(_gains, Search(pair)), {"task": task, "set": pair.group})
    for task, pairs in (("Classes", tasks.TABLES), ("Numbers", tasks.REGRESSION))
    for pair in pairs
]
TABLES = [Table("refit", _JOBS, _rows)]
