"""What stopping saves and loses: default searches with and without it, of the same networks in many orders.

Each network is trained once. Start it twice to use 2 cores.
"""

import json
import random
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout

from common import arguments, digits, print_table, use_home
from portfolio_tasks import TASKS, networks
from remembered import Remembered
from shiftune.specs.spec import StoppingSpec
from shiftune.system.allocator import keep_freed_memory
from shiftune_models.configuration.settings import Start

NETWORKS, ORDERS = 14, 10
DESIGNED_ON = ("b2-b8", "p1-p4", "s9-s18", "s7-s18", "s35-s31", "amazon-webcam")
HELD_OUT = (
    "b6-b9",
    "tapering-enlarging",
    "d1-d5",
    "load0-load3",
    "FD001-FD002",
    "dongsi-dingling",
    "sms-youtube",
)


def search(own: Remembered, starts: list[Start], rules: StoppingSpec) -> tuple[float, float]:
    """The pick's figure, and the share of the networks' steps that ran."""
    plan = own.starting_from(starts)
    count = len(plan.space.first_candidates()) + plan.may_mix
    plan = own.starting_from(starts, stopping=rules, trials=count, baselines=1, baseline_seeds=1)
    trials, figures, winner = own.search(plan)
    steps = [trial.steps for trial in trials if trial.method in plan.space.methods and not trial.is_baseline]
    return figures[winner], np.mean(steps) / plan.template.train.steps


def judged(own: Remembered) -> dict[str, float]:
    """The portfolio's networks, and random ones in place of Optuna's, which would differ with each order."""
    space = own.plan.space
    simple = [(x.method, x.params) for x in space.simple]
    raced = [(x.method, x.params) for x in space.first_candidates() if x not in space.simple]
    raced += networks(own.plan, NETWORKS - len(raced))
    whole = search(own, simple + raced, StoppingSpec(rungs=[]))[0]
    orders = (random.Random(n).sample(raced, len(raced)) for n in range(ORDERS))
    picks, shares = np.array([search(own, simple + order, StoppingSpec()) for order in orders]).T
    return {
        "pick without": whole,
        "saved, %": 100 * (1 - shares.mean()),
        "mean loss": whole - picks.mean(),
        "worst loss": whole - picks.min(),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    keep_freed_memory()
    raced = (task for task in TASKS if task.name.endswith(DESIGNED_ON + HELD_OUT))
    specs = {task.name: task.spec(options.data, options.home) for task in raced}
    places = {role: x for role, x in digits(options.data, "usps", "mnist").items() if role != "audit"}
    specs["digits.usps-mnist"] = {"name": "portfolio", "data": places}
    rows = {}
    for name, spec in specs.items():
        kept = options.home / "portfolio" / name / "stopping.json"
        with suppress(Timeout), FileLock(kept.with_name("lock"), timeout=0):
            if re.search(options.only, name) and not kept.exists():
                kept.write_text(json.dumps(judged(Remembered(spec, kept.parent))))
        if kept.exists():
            rows[name] = json.loads(kept.read_text())
    table = pd.DataFrame(rows).T
    table.loc["all"] = table.mean().to_dict() | {"worst loss": table["worst loss"].max()}
    print_table(table.round(2).reset_index(names="task").to_dict("records"))


if __name__ == "__main__":
    main()
