"""A default search of a table against the last release's, and the use of its model against yardsticks."""

import compileall
import io
import subprocess
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import shiftune
import task_list as tasks
from harness import REPOSITORY, Bench, Job, Record, Rows, Table, points
from plain_models import on_columns
from searches import search_here
from speed import spec_of, timed_search
from timing import command, duration, importing, in_empty_folder, in_turns

RELEASE = "6d24f9c"
# Each has 1,500 rows a domain. The first has classes and categories, and the second is a regression.
_PAIRS = tasks.named("hotel.city2017-resort2017 gas_turbine.y2011-y2013")
_COMMAND_ROUNDS = 3
_CALL_ROUNDS = {1: 101, 100_000: 3}  # by the count of rows
_PANDAS, _TREES = "`import pandas`", "Boosted trees"


def _released_code(bench: Bench) -> list[Path]:
    """Return the last release's packages, compiled as an installed release is."""
    folder, parts = bench.folder("release"), ("models", "tuner")
    archive = subprocess.run(
        ["git", "archive", RELEASE, *parts], cwd=REPOSITORY, capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)
    return [folder / part for part in parts]


def _searches(pair: tasks.Pair, bench: Bench) -> Record:
    spec, codes = spec_of(pair, bench), {"Now": [], RELEASE: _released_code(bench)}
    turns = [{name: timed_search(spec, code) for name, code in codes.items()} for _ in range(_COMMAND_ROUNDS)]
    return {name: {key: median(x[name][key] for x in turns) for key in ("seconds", "gb")} for name in codes}


def _search_rows(records: pd.DataFrame) -> Rows:
    return [
        {
            "1,500 rows a side": x["row"],
            "Seconds": points(x["Now"]["seconds"]),
            f"At {RELEASE}": points(x[RELEASE]["seconds"]),
            "Ratio": points(x["Now"]["seconds"] / x[RELEASE]["seconds"], 2),
            "GB": points(x["Now"]["gb"]),
            f"GB at {RELEASE}": points(x[RELEASE]["gb"]),
        }
        for x in records.to_dict("records")
    ]


def _medians(works: dict, rounds: int, yardstick: str) -> list[Record]:
    found = {name: median(x) for name, x in in_turns(works, lambda turns: len(turns) == rounds).items()}
    theirs = found.pop(yardstick)
    return [{"use": use, "against": yardstick, "ours": x, "theirs": theirs} for use, x in found.items()]


def _uses(pair: tasks.Pair, bench: Bench) -> Record:
    spec = spec_of(pair, bench)
    name, target = spec["name"], spec["data"]["target"]
    with in_empty_folder():
        search_here(spec)
        model = shiftune.Predictor.load(shiftune.pull(name, "model"))
        commands = {
            _PANDAS: importing("pandas"),
            "`best`": command("best", name),
            "`trials`": command("trials", name),
            "`list`": command("list"),
            "`predict`": command("predict", "model", target, "-o", "found.csv"),
            "`drift`": command("drift", "model", target),
        }
        found = _medians(commands, _COMMAND_ROUNDS, _PANDAS)
        old, new = pd.read_csv(spec["data"]["source"]), pd.read_csv(target).drop(columns="label")
        labels = old.pop("label")
        trees = HistGradientBoostingClassifier if model.classes else HistGradientBoostingRegressor
        pipeline = on_columns(trees(random_state=0), old).fit(old, labels)
        for count, rounds in _CALL_ROUNDS.items():
            rows = new.sample(count, replace=True, random_state=0, ignore_index=True)
            use = f"`Predictor`, {count:,} row{'s' * (count > 1)}"
            calls = {use: partial(model.predict, rows), _TREES: partial(pipeline.predict, rows)}
            found += _medians(calls, rounds, _TREES)
    return {"uses": found}


def _use_rows(records: pd.DataFrame) -> Rows:
    rows: dict[str, dict[str, str]] = {}
    for title, uses in zip(records["row"], records["uses"], strict=True):
        for x in uses:
            row = rows.setdefault(x["use"], {"A default model": x["use"], "Yardstick": x["against"]})
            row[title] = f"{duration(x['ours'])} ({x['ours'] / x['theirs']:.2f})"
    return list(rows.values())


def _jobs(name: str, measure: Callable[[tasks.Pair, Bench], Record]) -> list[Job]:
    return [Job(f"{name}.{x.name}", partial(measure, x), {"row": f"`{x.group}`"}) for x in _PAIRS]


TABLES = [
    Table("table_search", _jobs("table_search", _searches), _search_rows),
    Table("table_model", _jobs("table_model", _uses), _use_rows),
]
