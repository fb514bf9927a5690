"""Searches as jobs. They run through `shiftune.search`, and target labels reach them only as `data.audit`."""

from collections.abc import Mapping
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass, field
from statistics import harmonic_mean, mean
from time import monotonic, process_time
from typing import Any

import numpy as np
from filelock import FileLock
from sklearn.metrics import f1_score, recall_score

import shiftune
from harness import Bench, Job, Record
from shiftune.commands.search import EXECUTOR
from shiftune.engine.executor import InProcess
from shiftune.engine.plan import Plan, make_plan
from shiftune.engine.workload import Workload, prepare_workload
from shiftune.records import Best, TrialRecord
from shiftune.specs.spec import load_spec
from shiftune.system.home import data_cache, search_folder
from shiftune.tracking.audit import Audit
from shiftune.tracking.reader import StoredSearch
from shiftune_models.data.store import ArrayStore
from shiftune_models.methods import METHODS
from task_list import Pair


@dataclass(frozen=True)
class Search:
    pair: Pair
    variant: str = "default"  # names the `sections`, which are added to the spec
    sections: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    on_ray: bool = False  # for a search whose minutes are shown

    @property
    def name(self) -> str:
        return f"{self.pair.name}.{self.variant}.{self.seed}"

    def spec(self, bench: Bench) -> dict[str, Any]:
        data = self.pair.places(bench) | self.sections.get("data", {})
        search = {"seed": self.seed} | self.sections.get("search", {})
        task = {"task": "regression"} if self.pair.data.startswith("regression/") else {}
        return {**task, **self.sections, "name": self.name, "data": data, "search": search}

    def run(self, bench: Bench) -> Record:
        with FileLock(bench.folder("locks") / f"{self.name}.search"):  # several jobs may need one search
            return run_search(self.spec(bench), self.on_ray)

    def job(self, **facts: Any) -> Job:
        return Job(self.name, self.run, {"row": self.pair.title} | facts)

    def prepared(self, bench: Bench) -> tuple[Plan, Workload, np.ndarray, ArrayStore]:
        """Return what its trials would share, with the target's labels in the order of its stored rows."""
        spec, store = load_spec(self.spec(bench)), ArrayStore(data_cache())
        with ExitStack() as stack:
            executor = InProcess(spec, store, stack)
            plan, _ = make_plan(spec, store, encode=executor.encode)
            workload = prepare_workload(plan, store, executor.encode, None)
        return plan, workload, Audit.prepare(spec.data.target, plan, store).labels, store


def search_here(spec: Mapping[str, Any]) -> Best:
    """Run a search's trials in this process, one after another."""
    context = copy_context()
    context.run(EXECUTOR.set, InProcess)
    return context.run(shiftune.search, spec, show_progress=False, report=False)


def run_search(spec: Mapping[str, Any], on_ray: bool = False) -> Record:
    """Run a search, or go on with it, and return the audit's figures of its pick, baseline and best trial.

    The keys `pick`, `baseline` and `best` hold accuracy or R² in points. Others are named like `pick_f1`.
    """
    goes_on = search_folder(spec["name"]).exists()
    started, spent = monotonic(), process_time()
    best = shiftune.search(spec, show_progress=False, report=False) if on_ray else search_here(spec)
    minutes = None if goes_on else (monotonic() - started) / 60
    cpu_seconds = None if goes_on or on_ray else process_time() - spent
    search = StoredSearch(spec["name"])
    trials = search.trials()
    figures = {trial.number: audited(search, trial) for trial in trials if trial.audited is not None}
    found: Record = {"verdict": best.verdict, "estimate": best.estimate and best.estimate.to_dict()}
    for metric, value in figures.get(best.trial.number, {}).items():
        found[f"pick{metric}"] = value
        found[f"baseline{metric}"] = best.baseline and figures[best.baseline.number][metric]
        found[f"best{metric}"] = max(own[metric] for own in figures.values())
    networks = [x for x in trials if not x.is_baseline and not METHODS.find(x.method).fits_at_once]
    found["share_of_steps"] = mean(x.steps for x in networks) / best.config.train.steps if networks else None
    return found | {
        "minutes": minutes,
        "cpu_seconds": cpu_seconds,
        "trials": [trial.to_dict() for trial in trials],
    }


def audited(search: StoredSearch, trial: TrialRecord) -> dict[str, float]:
    """Return a trial's figures in points, by the endings of their keys. `_served` is the search's metric."""
    found = {"": 100 * trial.audited, "_served": 100 * trial.audit.get(search.data.metric, trial.audited)}
    classes, confusion = search.data.task.labels.classes, search.audit_confusion(trial)
    if not (classes and confusion):
        return found
    truth, answers, counts = np.array(confusion).T
    present = np.unique(truth)
    recalls = 100 * recall_score(truth, answers, labels=present, average=None, sample_weight=counts)
    found["_balanced"] = recalls.mean()
    found["_f1"] = 100 * f1_score(truth, answers, average="macro", sample_weight=counts)
    if search.data.metric != "accuracy":
        found["_served"] = found["_balanced"]
    if "unknown" in classes:
        is_new = present == classes.index("unknown")
        found["_open"] = harmonic_mean([float(recalls[x].mean()) for x in (is_new, ~is_new)])
    return found
