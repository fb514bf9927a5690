"""What stopping saves and loses: networks are trained to their end once, and then raced in many orders."""

import random
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from common import arguments, print_table, use_home
from portfolio_tasks import TASKS, networks
from remembered import Remembered
from shiftune.engine.messages import Update
from shiftune.engine.stopping import halve
from shiftune.records import Trial
from shiftune.selection.pool import Pool
from shiftune.selection.ranking import by_score
from shiftune.specs.spec import StoppingSpec
from shiftune.system.allocator import keep_freed_memory

NETWORKS, ORDERS = 16, 30
RACED = ("b2-b8", "p1-p4", "s9-s18", "s7-s18", "s35-s31", "amazon-webcam")
Run = tuple[Trial, list[Update]]


def recorded(own: Remembered) -> list[Run]:
    """Each method's defaults, and then random draws."""
    methods = own.plan.space.methods
    starts = [*((method, {}) for method in methods), *networks(own.plan, NETWORKS - len(methods))]
    trials = [Trial(0, False, x.method, x.params) for x in own.candidates(starts)]
    return [(trial, list(own.updates(trial))) for trial in trials]


def race(own: Remembered, runs: list[Run], rules: StoppingSpec) -> tuple[float, float]:
    """The pick's figure, and the share of the steps that ran."""
    trials, outcomes, steps = [], [], own.plan.template.train.steps
    for number, (given, updates) in enumerate(runs):
        trials.append(trial := replace(given, number=number, rung_scores=[]))
        for update in updates:
            trial.steps, trial.measures = update.step, update.selected
            if stop := update.stop if update.last else halve(rules, trial, trials, steps):
                break
        trial.state, trial.usable = (stop.state, stop.usable) if stop else ("complete", True)
        outcomes.append(update.outcome)
    pool = Pool(by_score(trials), [], lambda x: outcomes[x.number].outputs, 5, own.survey)
    pick = pool.outputs(own.plan.validator.rank(pool)[0])
    return own.figure(pick.probabilities), np.mean([trial.steps for trial in trials]) / steps


def judged(own: Remembered, runs: list[Run], rules: StoppingSpec) -> dict[str, float]:
    orders = ([runs[0], *random.Random(n).sample(runs[1:], len(runs) - 1)] for n in range(ORDERS))
    picks, shares = np.array([race(own, order, rules) for order in orders]).T
    losses = race(own, runs, StoppingSpec(enabled=False))[0] - picks
    return {"saved, %": 100 * (1 - shares.mean()), "mean loss": losses.mean(), "worst loss": losses.max()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    keep_freed_memory()
    rows = {}
    for task in (task for task in TASKS if task.name.endswith(RACED) and re.search(options.only, task.name)):
        own = Remembered(task.spec(options.data, options.home), options.home / "portfolio" / task.name)
        rows[task.name] = judged(own, recorded(own), own.plan.stopping)
    table = pd.DataFrame(rows).T
    table.loc["all"] = table.mean().to_dict() | {"worst loss": table["worst loss"].max()}
    print_table(table.round(2).reset_index(names="task").to_dict("records"))


if __name__ == "__main__":
    main()
