"""Judge the validators and stopping on searches from replay_record.py."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any

from common import arguments, print_table, use_home
from replay_record import CPU, prepare
from replay_search import Recording
from replay_tasks import tasks
from shiftune.ray_backend.reverse_validation import reverse_accuracy
from shiftune.records import Trial
from shiftune.selection.validators import VALIDATORS, Default, Validator, find_validator
from shiftune.selection.verdict import give_verdict
from shiftune.specs.spec import StoppingSpec
from shiftune.system.home import data_cache
from shiftune_models.data.store import ArrayStore
from shiftune_models.tasks.classification.scores import SCORES

OTHERS = [name for name in (*VALIDATORS, *SCORES) if name != Default.name]
Figures = dict[str, Any]


def kept(path: Path, compute: Callable[[], Any]) -> Any:
    """For what takes minutes. Delete the file after changing what it holds."""
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def judge_default(search: Recording, stopping: StoppingSpec) -> Figures:
    """Accuracies in points."""
    scores = search.scores(Default())
    trials, stopped = search.play(scores), search.play(scores, stopping)
    stated = search.play(search.scores(Default(), search.survey_with_shares))
    selection = give_verdict(search.pool(trials), Default())

    def points(played: list[Trial]) -> float:
        return 100 * search.accuracy(played[give_verdict(search.pool(played), Default()).winner])

    searched = [trial for trial in stopped if not trial.is_baseline]
    return {
        "kind": search.task.kind,
        "best": 100 * search.best_accuracy,
        "baseline": 100 * search.accuracy(trials[selection.baseline]),
        "pick": points(trials),
        "stated shares": points(stated),
        "stopping": points(stopped),
        "random": 100 * mean(search.accuracy(trial) for trial in search.pool(trials).trials),
        "saved": 1 - mean(trial.steps for trial in searched) / search.steps,
        "saved with baselines": 1 - mean(trial.steps for trial in stopped) / search.steps,
    }


def judge_others(search: Recording, data: Path, home: Path, store: ArrayStore) -> Figures:
    """Each alone: it picks the checkpoint and the trial, and never falls back on the baseline."""
    plan = cache(lambda: prepare(search.task, data, home, store, search.precision)[0])

    def reverse(trial: Trial) -> float:
        config, guesses = plan().config(trial), search.outputs(trial).predictions
        return kept(
            search.folder / f"reverse.{trial.number}.{trial.selected_step}.json",
            lambda: reverse_accuracy(config, guesses, plan().prepared, store.open, CPU),
        )

    def points(name: str) -> float:
        validator = find_validator(name)
        if type(validator).score is Validator.score:
            scores = search.scores(validator)
        else:
            scores = kept(search.folder / f"scores.{name}.json", lambda: search.scores(validator))
        pool = search.pool(search.play(scores), lambda finalists: list(map(reverse, finalists)))
        return 100 * search.accuracy(validator.rank(pool)[0])

    return {name: points(name) for name in OTHERS}


def loss_row(name: str, found: list[Figures]) -> dict[str, str]:
    losses = [figures["best"] - figures[name] for figures in found]
    return {
        "Choice": name,
        "Tasks": str(len(found)),
        "Mean loss": f"{mean(losses):.2f}",
        "Worst": f"{max(losses):.1f}",
        "Least gain on the baseline": f"{min(figures[name] - figures['baseline'] for figures in found):.1f}",
    }


def print_summary(found: list[Figures]) -> None:
    for title, kinds, names in (
        ("Balanced", ("balanced",), ("pick", *OTHERS, "random")),
        ("Skewed, or with classes missing", ("skewed", "missing"), ("pick", "stated shares", "random")),
        ("All tasks", None, ("pick", "stopping")),
    ):
        if chosen := [figures for figures in found if not kinds or figures["kind"] in kinds]:
            print(f"\n{title}")
            print_table([loss_row(name, chosen) for name in names if name in chosen[0]])
    print()
    saved, overall = (mean(figures[key] for figures in found) for key in ("saved", "saved with baselines"))
    print(f"Stopping saves {saved:.1%} of the trials' steps, and {overall:.1%} counting the baselines'.")
    lost = [figures["pick"] - figures["stopping"] for figures in found]
    print(f"It loses a mean of {mean(lost):.1f} points, and at worst {max(lost):.1f}.")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("part", choices=("design", "held_out"))
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    parser.add_argument("--default-only", action="store_true", help="skip the other validators")
    parser.add_argument("--keep", type=float, default=StoppingSpec().keep, help="stopping's `keep`")
    options = parser.parse_args()
    use_home(options.home)
    store, found = ArrayStore(data_cache()), {}
    for task in (task for task in tasks(options.part) if re.search(options.only, task.name)):
        folder = options.home / "replay" / task.name
        if not (folder / "search.json").exists():
            print(f"Not recorded: {task.name}")
            continue
        search = Recording(task, folder, store)
        found[task.name] = judge_default(search, StoppingSpec(keep=options.keep))
        if task.kind == "balanced" and not options.default_only:
            found[task.name] |= judge_others(search, options.data, options.home, store)
    shown = ("baseline", "pick", "best", "stopping")
    if found:
        print_table([{"task": name, **{key: f"{f[key]:.1f}" for key in shown}} for name, f in found.items()])
        print_summary(list(found.values()))


if __name__ == "__main__":
    main()
