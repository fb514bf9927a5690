"""Run default searches in this process, through the search's own coordinator, and store what selection sees.

Start it twice to use 2 cores. picks.py judges what it stores.
"""

import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from common import arguments, use_home
from in_process import planned, search_here
from picks_tasks import Task, tasks
from shiftune.specs.spec import load_spec
from shiftune.system.home import data_cache
from shiftune.tracking.audit import Audit
from shiftune_models.data.domains import copies_of
from shiftune_models.data.store import ArrayStore
from shiftune_models.validation.scoring import scored_rows


def plain_columns(table: pd.DataFrame) -> Any:
    return make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            list(table.select_dtypes("number")),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def references(paths: dict[str, str]) -> dict[str, list[float]]:
    """Accuracy and balanced accuracy of scikit-learn's defaults, on scaled and one-hot columns."""
    source, target = (pd.read_csv(paths[role]) for role in ("source", "target"))
    labels, truth = source.pop("label"), target.pop("label")
    found = {}
    for name, model in (
        ("logistic", LogisticRegression()),
        ("trees", HistGradientBoostingClassifier(random_state=0)),
    ):
        guesses = make_pipeline(plain_columns(source), model).fit(source, labels).predict(target)
        balanced = recall_score(truth, guesses, labels=truth.unique(), average="macro")
        found[name] = [float((guesses == truth).mean()), float(balanced)]
    return found


def record(task: Task, data: Path, home: Path, path: Path) -> None:
    store, spec = ArrayStore(data_cache()), task.spec(data, home)
    plan = planned(load_spec(spec), store)
    audit = Audit.prepare(spec["data"]["target"], plan, store)
    trials, survey, _, arrays = search_here(plan, audit, store)
    described = {
        "trials": [trial.to_dict() for trial in trials],
        "task": audit.task.to_dict(),
        "metric": plan.metric,
        "survey": vars(
            replace(survey, neighbours=None, voted_shares=None, source_shares=survey.source_shares.tolist())
        ),
        "references": {} if plan.template.model.frozen else references(spec["data"]),
    }
    scored = scored_rows(plan.template, plan.prepared.domains, store.open)
    known = {"truth": audit.labels, "scored": scored, "neighbours": survey.neighbours}
    known["copies"] = copies_of(plan.prepared.domains.target, scored)
    np.savez_compressed(path, **arrays, **known, described=json.dumps(described))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    (folder := options.home / "picks").mkdir(parents=True, exist_ok=True)
    for task in (task for task in tasks() if re.search(options.only, task.name)):
        with suppress(Timeout), FileLock(folder / f"{task.name}.lock", timeout=0):
            if not (path := folder / f"{task.name}.npz").exists():
                started = time.process_time()
                record(task, options.data, options.home, unfinished := path.with_suffix(".unfinished.npz"))
                unfinished.rename(path)
                print(f"Recorded {task.name} in {time.process_time() - started:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
