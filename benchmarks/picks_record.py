"""Run default searches in this process, through the search's own coordinator, and store what selection sees.

Start it twice to use 2 cores. picks.py judges what it stores.
"""

import json
import re
import tempfile
import time
from contextlib import closing, suppress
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
from picks_tasks import Task, tasks
from replay_record import CPU, Unobserved
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.ensembling import add_ensemble
from shiftune.engine.messages import Outcome, Workload
from shiftune.engine.plan import Plan, make_plan
from shiftune.engine.trial_run import TrialRun
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.features import with_features, with_survey
from shiftune.records import Trial
from shiftune.selection.outputs import OutputStore
from shiftune.specs.spec import load_spec
from shiftune.state.locking import SearchLock, study_url
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune.system.home import data_cache
from shiftune.tracking.audit import Audit
from shiftune_models.data.domains import copies_of
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.inputs.opening import open_samples
from shiftune_models.training.preparation import FeatureCache
from shiftune_models.training.unknown import with_guessed_labels
from shiftune_models.validation.scoring import scored_rows

ONE_SLOT = Slots(1, 0, 1)


class Keeper(Unobserved):
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def ended(self, trial: Trial, outcome: Outcome | None, selection: Any) -> None:
        if outcome and trial.usable:
            self.arrays[f"{trial.number}.probabilities"] = outcome.outputs.probabilities
            self.arrays[f"{trial.number}.audited"] = outcome.audit_predictions


def fill_feature_cache(task: Task, data: Path, plan: Plan, store: ArrayStore) -> None:
    """Each domain is encoded once, and its subsets take their rows from that."""
    model, weights = plan.template.model, plan.prepared.backbone_weights
    cache, known = FeatureCache(model, weights, store), {}
    for folder in task.whole_domains(data):
        pixels = store.prepare(open_samples(folder, "source"), model).digest
        with FileLock(store.path(pixels).with_suffix(".lock")):
            digest = cache.features(
                pixels, lambda x: build_encoder(model, store.open(weights).tobytes()).encode(store.open(x))
            )
        known |= {hash(a.tobytes()): b for a, b in zip(store.open(pixels), store.open(digest), strict=True)}
    for part in plan.prepared.domains.by_role().values():
        cache.features(part.digest, lambda x: np.stack([known[hash(row.tobytes())] for row in store.open(x)]))


def references(paths: dict[str, str]) -> dict[str, list[float]]:
    """Accuracy and balanced accuracy of scikit-learn's defaults, on scaled and one-hot columns."""
    source, target = (pd.read_csv(paths[role]) for role in ("source", "target"))
    labels, truth, numbers = source.pop("label"), target.pop("label"), list(source.select_dtypes("number"))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    found = {}
    for name, model in (
        ("logistic", LogisticRegression()),
        ("trees", HistGradientBoostingClassifier(random_state=0)),
    ):
        guesses = make_pipeline(columns, model).fit(source, labels).predict(target)
        balanced = recall_score(truth, guesses, labels=truth.unique(), average="macro")
        found[name] = [float((guesses == truth).mean()), float(balanced)]
    return found


def record(task: Task, data: Path, home: Path, path: Path) -> None:
    store, spec, keeper = ArrayStore(data_cache()), task.spec(data, home), Keeper()
    plan, _ = make_plan(load_spec(spec), store)
    audit = Audit.prepare(spec["data"]["target"], plan, store)
    workload = Workload.of(plan, audit.inputs)
    if plan.template.model.frozen:
        fill_feature_cache(task, data, plan, store)
        workload = with_features(workload, plan.template, store, ONE_SLOT, print)
    workload = replace(workload, prepared=with_guessed_labels(workload.prepared, plan.template, store))
    workload = with_survey(workload, plan, store, ONE_SLOT)
    with tempfile.TemporaryDirectory() as scratch:
        lock = SearchLock("picks", study_url("", f"sqlite:///{scratch}/study.db"))
        with closing(Study(lock, plan.space)) as study:
            coordinator = Coordinator(plan, study, [], OutputStore(Storage(scratch), audit.task), keeper)
            while trial := coordinator.start_next():
                run = TrialRun(plan.config(trial), workload, store.open, CPU)
                while coordinator.report(trial, run.advance()):
                    pass
            add_ensemble(coordinator, workload, store.open)
    survey = workload.survey
    described = {
        "trials": [trial.to_dict() for trial in coordinator.trials],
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
    np.savez_compressed(path, **keeper.arrays, **known, described=json.dumps(described))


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
