"""Choose the portfolio of series, greedily. The table leaves each data set out."""

import argparse
import json
import os
import pickle
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from filelock import FileLock
from scipy import stats

import task_list as tasks
from harness import RUNS, Bench, Job, Record, Rows, Table, by_row
from portfolio_candidates import SIMPLE, networks, pool
from searches import Search
from shiftune.engine import portfolio
from shiftune.engine.trial_run import TrialRun
from shiftune.records import Trial
from shiftune.selection.mixing import Mixer
from shiftune.specs.space import Candidate
from shiftune_models.configuration.settings import Start
from shiftune_models.tasks.base import Task
from shiftune_models.validation.scoring import scored_rows

_LEAST_SPREAD = 3  # points
_RANDOM_SEARCHES, _RANDOM_NETWORKS, _RANDOM_STARTS = 3, 7, 22
_FAMILIES = {"series": "classification of series"}
_JUDGED = tasks.named(
    "har.s9-s18 cwru.load0-load3 spam.sms-youtube spam.youtube-sms office31.amazon-webcam "
    "office31.dslr-amazon elpv.mono-poly elpv.poly-mono"
)
JUDGED = [Search(pair) for pair in _JUDGED]
CHOSEN_ON = [
    *JUDGED,
    *map(Search, tasks.named("wisdm.s7-s18 wisdm.s35-s31")),
    *map(Search, tasks.pairs("office31", "amazon webcam.skewed", "dslr amazon.missing")),
    # The default backbones and the classes' names leave little for a learner to do.
    *(Search(x.pair, "resnet", tasks.frozen(tasks.RESNET_50)) for x in JUDGED if x.pair.data == "office31"),
]


def kind_of(search: Search) -> str:
    return search.pair.data.partition("/")[0] if "/" in search.pair.data else "photos"


@dataclass(frozen=True)
class Trained:
    """Holds each candidate's whole run on one pair, after the run that every search starts with."""

    data: str
    mixer: Mixer
    task: Task
    metric: str
    starts: list[Start]
    runs: list[tuple[Trial, Any]]  # each with its outputs on the scoring sample, if it is usable
    truth: np.ndarray

    def figure(self, outputs: np.ndarray) -> float:
        is_balanced = self.metric in self.task.metrics.balanced
        return 100 * self.task.metrics.primary(self.task.outputs.predict(outputs), self.truth, is_balanced)

    def mixed(self, chosen: Sequence[int]) -> float:
        """Return the figure of the ensemble that the label-free scores make of these starts."""
        runs = [self.runs[0], *(self.runs[n + 1] for n in chosen)]
        weights = self.mixer.weights([replace(trial, number=n) for n, (trial, _) in enumerate(runs)])
        parts = [runs[number][1] for number in weights]
        return self.figure(self.task.outputs.average(parts, list(weights.values()))) if weights else 0


def trained(search: Search, bench: Bench) -> Trained:
    kept = bench.folder("portfolio") / f"{search.name}.pickle"
    with FileLock(f"{kept}.lock"):
        if not kept.exists():
            kept.write_bytes(pickle.dumps(vars(_train_all(search, bench))))
    return Trained(**pickle.loads(kept.read_bytes()))


def _train_all(search: Search, bench: Bench) -> Trained:
    plan, workload, labels, store = search.prepared(bench)
    starts = pool(kind_of(search), plan)
    runs = []
    for method, own in [(plan.space.methods[0], {}), *starts]:
        candidate = Candidate(method, plan.space.published(method).params | own)
        trial = Trial(0, False, method, (plan.space.nearest(candidate) or candidate).params)
        run = TrialRun(plan.config(trial), workload, store.open, torch.device("cpu"))
        updates = [run.advance()]
        while not updates[-1].last:
            updates.append(run.advance())
        trial.measures, trial.usable = updates[-1].selected, updates[-1].stop is None
        outcomes = [update.outcome for update in updates if update.outcome]
        runs.append((trial, outcomes[-1].outputs.calibrated if trial.usable else None))
    truth = labels[scored_rows(plan.template, plan.prepared.domains, store.open)]
    return Trained(search.pair.data, plan.mixer, plan.task, plan.metric, starts, runs, truth)


def greedy(every: Sequence[Trained]) -> list[Start]:
    """Add, one at a time, what most raises the ensembles. Each data set counts alike, whatever its spread."""
    weights = []
    for own in every:
        alone = [own.figure(outputs) for trial, outputs in own.runs if trial.usable]
        spread = max(max(alone) - np.median(alone), _LEAST_SPREAD)
        weights.append(1 / spread / sum(other.data == own.data for other in every) ** 0.5)
    starts = every[0].starts
    chosen: list[int] = []
    while len(chosen) < min(portfolio.MOST_STARTS, len(starts)):
        others = [n for n in range(len(starts)) if n not in chosen]
        chosen.append(max(others, key=lambda n: np.dot(weights, [own.mixed([*chosen, n]) for own in every])))
    return [starts[n] for n in chosen]


def _left_out(search: Search, others: Sequence[Search], bench: Bench) -> Record:
    """Search from the portfolio of the other data sets, or without any from the usual simple learners."""
    starts = greedy([trained(other, bench) for other in others]) if others else None
    with patch.object(portfolio, "_portfolio", return_value=starts):
        return {search.variant: search.run(bench)["pick_served"]}


def _at_random(search: Search, bench: Bench) -> Record:
    every = [*SIMPLE[kind_of(search)], *networks(search.prepared(bench)[0], _RANDOM_NETWORKS)]
    starts = random.Random(search.seed).sample(every, min(_RANDOM_STARTS, len(every)))
    with patch.multiple(portfolio, _portfolio=lambda model, task: starts, MOST_STARTS=_RANDOM_STARTS):
        return {search.variant: search.run(bench)["pick_served"]}


def judging_jobs(search: Search, chosen_on: Sequence[Search]) -> list[Job]:
    def variant(name: str, seed: int = 0, **keys: Any) -> Search:
        sections = {**search.sections, "search": search.sections.get("search", {}) | keys}
        return Search(search.pair, name, sections, seed)

    others = [x for x in chosen_on if kind_of(x) == kind_of(search) and x.pair.data != search.pair.data]
    default = [variant(f"left_out_{count}", trials=count) for count in (8, 24)]
    drawn = [variant("random", seed, sampler="random") for seed in range(_RANDOM_SEARCHES)]
    jobs = [Job(x.name, partial(_left_out, x, others), {"row": search.pair.title}) for x in default]
    return jobs + [Job(x.name, partial(_at_random, x), {"row": search.pair.title}) for x in drawn]


def _judged_rows(records: pd.DataFrame) -> Rows:
    ours = {"Default, 8 trials": "left_out_8", "Default, 24 trials": "left_out_24"}
    picks = records.groupby("row")[[*ours.values(), "random"]].mean()
    lead = {"Task": "Lead over random: the mean, with its 95% interval"}
    middle = {"Task": "Lead over random: the median"}
    for title, key in ours.items():
        gains = picks[key] - picks["random"]
        lead[title] = f"{gains.mean():+.1f} ± {stats.t.ppf(0.975, len(gains) - 1) * gains.sem():.1f}"
        middle[title] = f"{gains.median():+.1f}"
    return [*by_row(records, "Task", ours | {"Random, 24 trials": "random"}), lead, middle]


TABLES = [Table("against_random", [job for x in JUDGED for job in judging_jobs(x, CHOSEN_ON)], _judged_rows)]


def write_portfolio(chosen_on: Sequence[Search], bench: Bench, path: Path) -> None:
    """Choose the list of each family that has searches here. The file's other lists stay."""
    document = json.loads(path.read_text())
    for kind, family in _FAMILIES.items():
        own = [trained(search, bench) for search in chosen_on if kind_of(search) == kind]
        if own:
            document["portfolios"][family] = greedy(own)
    parts = [
        f' "{x}": [\n  ' + ",\n  ".join(map(json.dumps, own)) + "\n ]"
        for x, own in document["portfolios"].items()
    ]
    path.write_text(f'{{"version": {document["version"]}, "portfolios": {{\n' + ",\n".join(parts) + "\n}}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets that docs/figures.md describes")
    os.environ["SHIFTUNE_HOME"] = str(RUNS)
    torch.set_num_threads(1)
    write_portfolio(CHOSEN_ON, Bench(parser.parse_args().data.resolve(), RUNS), portfolio.PORTFOLIO)
