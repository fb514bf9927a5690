"""Chooses the portfolio, greedily, and judges the default search with each data set left out of it.

Run portfolio_record.py first. With --write, it stores the portfolio that all tasks choose.
"""

import json
import random
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout
from scipy.stats import t as student

from common import arguments, print_table, use_home
from portfolio_tasks import SIMPLE, TASKS, Task, networks, pool
from remembered import Remembered
from shiftune.engine.ensembling import weights_in
from shiftune.engine.portfolio import MOST_STARTS, PORTFOLIO, PORTFOLIO_VERSION, completed_starts, family
from shiftune.system.allocator import keep_freed_memory
from shiftune_models.configuration.settings import Start
from shiftune_models.methods.starts import usual_starts

RANDOM_SEARCHES, RANDOM_NETWORKS = 3, 7
_LEAST_SPREAD = 3  # points


class Bench:
    def __init__(self, data: Path, home: Path) -> None:
        self.home = home / "portfolio"
        self.tasks = [task for task in TASKS if (self.home / task.name / "task.pickle").exists()]
        self.open = cache(lambda task: Remembered(task.spec(data, home), self.home / task.name))
        self.runs = cache(self._runs)

    def _runs(self, task: Task) -> list:
        """The first trial of every search, and then the pool."""
        own = self.open(task)
        starts = [(own.plan.space.methods[0], {}), *pool(task.kind, own.plan)]
        return [own.whole(candidate) for candidate in own.candidates(starts)]

    def mixed(self, task: Task, chosen: list[int]) -> float:
        """The figure of the ensemble that the label-free scores make of these."""
        own, runs = self.open(task), [self.runs(task)[n] for n in (0, *(n + 1 for n in chosen))]
        trials = [replace(trial, number=n) for n, (trial, _) in enumerate(runs)]
        weights = weights_in(own.plan, trials)
        return own.figure(sum(weight * runs[n][1] for n, weight in weights.items())) if weights else 0

    def greedy(self, tasks: list[Task]) -> list[Start]:
        """Each step adds what most raises the ensembles. Each data set counts alike, whatever its spread."""
        starts, chosen = pool(tasks[0].kind, self.open(tasks[0]).plan), []
        weights = []
        for task in tasks:
            alone = [self.open(task).figure(found) for _, found in self.runs(task) if found is not None]
            spread = max(max(alone) - np.median(alone), _LEAST_SPREAD)
            weights.append(1 / spread / sum(other.data == task.data for other in tasks) ** 0.5)
        while len(chosen) < MOST_STARTS:
            others = [n for n in range(len(starts)) if n not in chosen]
            chosen.append(
                max(others, key=lambda n: np.dot(weights, [self.mixed(x, [*chosen, n]) for x in tasks]))
            )
        return [starts[n] for n in chosen]

    def left_out(self, task: Task) -> list[Start]:
        plan = self.open(task).plan
        others = [other for other in self.tasks if other.kind == task.kind and other.data != task.data]
        model = plan.template.model
        starts = self.greedy(others) if others else usual_starts(model, plan.prepared.domains.labelled.task)
        return completed_starts(starts, model, plan.prepared)

    def judge(self, task: Task, search: str) -> dict[str, float]:
        own = self.open(task)
        if search == "random":
            every = [*SIMPLE[task.kind], *networks(own.plan, RANDOM_NETWORKS)]
            draws = (random.Random(n).sample(every, min(22, len(every))) for n in range(RANDOM_SEARCHES))
            plans = [own.starting_from(starts, sampler="random") for starts in draws]
        else:
            sampler, _, count = search.partition(" ")
            plans = [own.starting_from(self.left_out(task), sampler=sampler, trials=int(count))]
        rows = []
        for plan in plans:
            trials, figures, winner = own.search(plan)
            given = plan.space.first_candidates()
            searched = [x for x in trials if not x.is_baseline and not x.members]
            trained = [x for x in searched if x.method in plan.space.methods]
            chosen = [
                x for x in searched if x.retry_of is None and not any(x.params == y.params for y in given)
            ]
            rows.append(
                {
                    "pick": figures[winner],
                    "best score of a network": max((x.score for x in trained if x.usable), default=np.nan),
                    "chosen by Optuna": len(chosen),
                    "steps saved": 1 - np.mean([x.steps for x in trained]) / plan.template.train.steps,
                }
            )
        return pd.DataFrame(rows).mean().to_dict()

    def write(self) -> None:
        families = defaultdict(list)
        for task in self.tasks:
            plan = self.open(task).plan
            families[family(plan.template.model, plan.prepared.domains.labelled.task)].append(task)
        # One data set would only teach it that data set.
        found = {name: self.greedy(own) for name, own in families.items() if len({x.data for x in own}) > 1}
        parts = (
            f' "{name}": [\n  ' + ",\n  ".join(map(json.dumps, own)) + "\n ]" for name, own in found.items()
        )
        PORTFOLIO.write_text(
            f'{{"version": {PORTFOLIO_VERSION}, "portfolios": {{\n' + ",\n".join(parts) + "\n}}\n"
        )


def show(results: dict[str, dict[str, dict[str, float]]]) -> None:
    picks = pd.DataFrame(
        {search: {task: x["pick"] for task, x in own.items()} for search, own in results.items()}
    )
    print_table(picks.round(1).reset_index(names="task").to_dict("records"))
    for search in (name for name in results if name != "random" and "random" in results):
        gains = (picks[search] - picks["random"]).dropna()
        margin = student.ppf(0.975, len(gains) - 1) * gains.sem()
        print(
            f"{search} less random, on {len(gains)} tasks: {gains.mean():+.2f} ± {margin:.2f} (95%),", end=" "
        )
        print(f"median {gains.median():+.2f};", pd.DataFrame(results[search]).mean(axis=1).round(3).to_dict())


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--only", default="", help="a regular expression for the tasks to judge")
    parser.add_argument(
        "--searches", nargs="*", default=["auto 8", "auto 24", "random"], help="such as 'gp 24'"
    )
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    keep_freed_memory()
    bench, results = Bench(options.data, options.home), defaultdict(dict)
    if options.write:
        return bench.write()
    for task, search in ((task, search) for task in bench.tasks for search in options.searches):
        path = bench.home / task.name / f"{search}.json"
        with suppress(Timeout), FileLock(path.with_name("lock"), timeout=0):
            if re.search(options.only, task.name) and not path.exists():
                path.write_text(json.dumps(bench.judge(task, search)))
        if path.exists():
            results[search][task.name] = json.loads(path.read_text())
    return show(results)


if __name__ == "__main__":
    main()
