"""Default searches of the corpus's tables without labels: how good the picks are, and how true the claims."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean

import hard_photos
import shiftune
import task_list as tasks
from harness import Bench, Job, Record, Rows, Table, points
from plain_models import plain_job
from searches import Search
from task_list import Pair

_CLASSIFIERS = {"Pick": "pick", "Baseline": "baseline", "Logistic": "logistic"}
_CLASSIFIERS |= {"Extra trees": "forest", "Boosted trees": "trees", "Best trial": "best"}
_REGRESSORS = {"Pick": "pick", "Baseline": "baseline", "Best trial": "best"}


def _jobs(pairs: list[Pair], kind: str) -> list[Job]:
    return [job for x in pairs for job in (Search(x).job(group=x.group, kind=kind), plain_job(x))]


def _coverage(search: Search, bench: Bench) -> Record:
    search.run(bench)
    model = shiftune.pull(search.name, bench.folder("models") / search.name)
    return {"coverage": shiftune.evaluate(model, search.pair.places(bench)["audit"]).coverage}


def _coverage_job(search: Search) -> Job:
    return Job(f"coverage.{search.name}", partial(_coverage, search), {"row": search.pair.title})


def _by_pair(records: pd.DataFrame) -> pd.DataFrame:
    return records.groupby("row", sort=False).first()


def _by_set(pairs: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    groups = [(f"`{name}`", own) for name, own in pairs.groupby("group", sort=False)]
    for title, own in [*groups, ("All", pairs)]:
        yield {"Data set": title, "Pairs": str(len(own))}, own


def _table_rows(records: pd.DataFrame) -> Rows:
    rows = []
    for row, own in _by_set(_by_pair(records)):
        for title, key in _CLASSIFIERS.items():
            row[title] = f"{own[key].mean():.1f} ({own[f'{key}_balanced'].mean():.1f})"
        rows.append(row | {"Least gain": points((own["pick_served"] - own["baseline_served"]).min())})
    return rows


def _rmse(pairs: pd.DataFrame, key: str) -> pd.Series:
    return pairs["deviation"] * np.sqrt(1 - pairs[key] / 100)


def _regression_rows(records: pd.DataFrame) -> Rows:
    rows = []
    for row, own in _by_set(_by_pair(records)):
        for title, key in _REGRESSORS.items():
            row[title] = points(gmean(_rmse(own, key) / _rmse(own, "plain")), 2)
        rows.append(row | {"Intervals cover": f"{own['coverage'].mean():.0%}"})
    return rows


def _claims(title: str, pairs: pd.DataFrame) -> dict[str, str]:
    """Return how true the verdicts and the estimates of these searches are, in their served metrics."""
    low, high = (pairs["estimate"].str.get(end).astype(float) for end in ("low", "high"))
    if "deviation" in pairs and pairs["deviation"].notna().all():
        truth = _rmse(pairs, "pick")
        gains, least_loss = 100 * (1 - truth / _rmse(pairs, "baseline")), 2
        width = f"a factor of {gmean(high / low):.1f}"
    else:
        truth = pairs["pick_served"] / 100
        gains, least_loss = pairs["pick_served"] - pairs["baseline_served"], 1
        width = f"{100 * (high - low).mean():.0f} points"
    helped = pairs["verdict"] == "helped"
    parts = {"losses": gains < -least_loss, "gains over 3": gains > 3}
    row = {"Searches": title} | {
        f"`helped` of {x}": f"{helped[y].sum()} of {y.sum()}" for x, y in parts.items()
    }
    return row | {"Interval held": f"{truth.between(low, high).sum()} of {len(pairs)}", "Width": width}


def _claim_rows(records: pd.DataFrame) -> Rows:
    return [_claims(kind, own) for kind, own in _by_pair(records).groupby("kind", sort=False)]


_CLASSES, _NUMBERS = _jobs(tasks.TABLES, "Tables, classes"), _jobs(tasks.REGRESSION, "Tables, numbers")
_PHOTOS = [search.job(kind="Hard photos") for search in hard_photos.DESIGN + hard_photos.HELD_OUT]
TABLES = [
    Table("tables", _CLASSES, _table_rows),
    Table("regression", _NUMBERS + [_coverage_job(Search(x)) for x in tasks.REGRESSION], _regression_rows),
    Table("claims", _CLASSES + _NUMBERS + _PHOTOS, _claim_rows),
]
