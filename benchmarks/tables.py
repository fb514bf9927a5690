"""Default searches of tables without labels: how good the picks are, and how true the claims."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean

import hard_photos
import held_out
import shiftune
import task_list as tasks
from harness import Bench, Job, Record, Rows, Table, means, points
from plain_models import plain_job
from searches import Search
from task_list import Pair

_CHOICES = {"Baseline": "baseline", "Pick": "pick", "Best trial": "best"}
_CLASSIFIERS = {"Logistic": "logistic", "Boosted trees": "trees"} | _CHOICES


def _jobs(pairs: Sequence[Pair], kind: str = "") -> list[Job]:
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
        yield {"Data set": title}, own


def _table_rows(records: pd.DataFrame) -> Rows:
    pairs = _by_pair(records)
    rows = [row | means(own, _CLASSIFIERS) for row, own in _by_set(pairs)]
    balanced = means(pairs, {title: f"{key}_balanced" for title, key in _CLASSIFIERS.items()})
    return [*rows, {"Data set": "… as balanced accuracy"} | balanced]


def _rmse(pairs: pd.DataFrame, key: str) -> pd.Series:
    return pairs["deviation"] * np.sqrt(1 - pairs[key] / 100)


def _regression_rows(records: pd.DataFrame) -> Rows:
    rows = []
    for row, own in _by_set(_by_pair(records)):
        for title, key in _CHOICES.items():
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


def _regression(name: str, pairs: Sequence[Pair]) -> Table:
    return Table(name, _jobs(pairs) + [_coverage_job(Search(x)) for x in pairs], _regression_rows)


_CLAIMS = [
    *_jobs(held_out.CLASSES, "Held-out tables"),
    *_jobs(held_out.NUMBERS, "Held-out regression"),
    *_jobs(tasks.TABLES, "Tables"),
    *_jobs(tasks.REGRESSION, "Regression"),
]
_PHOTO_CLAIMS = [search.job(kind="Redrawn photos") for search in hard_photos.DESIGN + hard_photos.HELD_OUT]
TABLES = [
    Table("held_out_tables", _jobs(held_out.CLASSES), _table_rows),
    Table("tables", _jobs(tasks.TABLES), _table_rows),
    _regression("held_out_regression", held_out.NUMBERS),
    _regression("regression", tasks.REGRESSION),
    Table("claims", _CLAIMS, _claim_rows),
    Table("photo_claims", _PHOTO_CLAIMS, _claim_rows),
]
