"""The time and memory of whole searches, each as a command from an empty home."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil

import shiftune
import task_list as tasks
from common import tiny_domains
from harness import REPOSITORY, Bench, Job, Record, Rows, Table, points
from peers.turns import spread
from shiftune.specs.space import Space
from shiftune.system.environment import head_environment, ray_environment
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Choice, Range
from shiftune_models.inputs.images.backbones import BACKBONES

_ROUNDS = 3
_STOCK_TRIALS, _STOCK_STEPS = 40, 2000
_PART = 100  # trials
_TINY = {"method": "dann", "train": {"steps": 20, "batch_size": 16}}  # the fewest steps that give 20 reports
_UNSTOPPED = {"sampler": "tpe", "baselines": 0, "stopping": {"enabled": False}}


def timed_search(
    spec: Mapping[str, Any], code: Sequence[Path] = (), then: Callable[[Record], Record] = lambda found: {}
) -> Record:
    """Return the `seconds` of `shiftune search`, its memory, and its `trials` with the `end` of each.

    `code` has folders to import shiftune from. `then` adds to the record, while the home is still there.
    """
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, SHIFTUNE_HOME=home):
        if code:
            os.environ["PYTHONPATH"] = os.pathsep.join(map(str, code))
        Path(home, "spec.yaml").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "shiftune", "search", "spec.yaml"]
        memory = []  # at each glance: of all processes, and of the driver
        started = time.time()
        with psutil.Popen(command, cwd=home, stdout=sys.stderr) as driver:
            while driver.poll() is None:
                with suppress(psutil.Error):
                    processes = [driver, *driver.children(recursive=True)]
                    own, *others = (process.memory_info().rss / 1e9 for process in processes)
                    memory.append((own + sum(others), own))
                time.sleep(0.1)
        found = {"seconds": time.time() - started}
        if driver.returncode:
            raise subprocess.CalledProcessError(driver.returncode, command)
        found |= dict(zip(("gb", "driver_gb"), np.max(memory, axis=0), strict=True))
        search = StoredSearch(spec["name"])
        ends = {x.number: search.run_of(x.number).info.end_time / 1000 - started for x in search.trials()}
        found["trials"] = [search.trial(n).to_dict() | {"end": ends[n]} for n in sorted(ends, key=ends.get)]
        return found | then(found)


def spec_of(pair: tasks.Pair, bench: Bench, **sections: Any) -> dict[str, Any]:
    places = pair.places(bench)
    return {"name": "speed", "data": {role: places[role] for role in ("source", "target")}} | sections


def _tiny_spec(bench: Bench, **search: Any) -> dict[str, Any]:
    return {"name": "speed", "data": tiny_domains(bench.folder("tiny")), "search": search} | _TINY


def _ours(seed: int, bench: Bench) -> Record:
    """Time the default search of digits. Each trial that led is audited after the clock has stopped."""

    def audited(number: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            model = shiftune.pull("speed", Path(folder, "model"), trial=number)
            return shiftune.evaluate(model, tasks.DIGITS[0].places(bench)["audit"]).accuracy

    def leaders(found: Record) -> Record:
        trials = pd.DataFrame(found["trials"]).query("not is_baseline and method != 'ensemble'")
        complete = trials.query("state == 'complete'")
        led = complete[complete["score"] == complete["score"].cummax()]
        best = shiftune.best("speed")
        every = [*zip(led["end"], led["number"], strict=True), (found["seconds"], best.trial.number)]
        share = trials["steps"].mean() / best.config.train.steps
        audits = [[end, audited(number)] for end, number in every]
        return {"leaders": audits, "baseline": 100 * audited(best.baseline.number), "share": share}

    spec = spec_of(tasks.DIGITS[0], bench, search={"seed": seed}, resources={"gpus_per_trial": 0})
    return timed_search(spec, then=leaders)


def check_same_search() -> None:
    """Fail unless the stock stack searches our published ranges, with our batch."""
    from peers.stock_search import BATCH, CHOICES, RANGES  # slow to import

    space = Space(["dann"], ModelConfig("glyphs", (1, 28, 28)), {})
    keyed = space.keyed(space.published("dann"))
    ours = {key.rpartition(".")[2]: values for key, (values, _) in keyed.items()}
    theirs = {name: Range(*ends, log=True) for name, ends in RANGES.items()}
    assert ours == theirs | {name: Choice(tuple(values)) for name, values in CHOICES.items()}, ours
    assert BACKBONES["glyphs"].batch_size == BATCH


def _stock(flags: Sequence[str], bench: Bench) -> Record:
    check_same_search()
    with tempfile.TemporaryDirectory() as folder:
        # It gets only those of our settings that keep Ray and MLflow on this machine.
        environment = os.environ | ray_environment({}) | head_environment(Path(folder))
        environment |= {"MLFLOW_DISABLE_TELEMETRY": "true", "PYTHONPATH": str(REPOSITORY / "benchmarks")}
        output = Path(folder, "figures.json")
        command = [
            sys.executable,
            "-m",
            "peers.stock_search",
            *tasks.DIGITS[0].places(bench).values(),
            output,
        ]
        command += [*flags, f"--trials={_STOCK_TRIALS}", f"--steps={_STOCK_STEPS}", "--seed=0"]
        command.append(f"--started={time.time()}")
        subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr, check=True)
        return json.loads(output.read_text())


def _race_rows(records: pd.DataFrame) -> Rows:
    picks = records["leaders"].map(lambda leaders: 100 * leaders[-1][1])
    bar = picks.min()

    def reached(leaders: list[list[float]]) -> float:
        """Return the minutes from which every leader was as accurate as the poorest pick."""
        held = [*takewhile(lambda leader: 100 * leader[1] >= bar, reversed(leaders))]
        return held[-1][0] / 60 if held else np.inf

    records = records.assign(pick=picks, minutes=records["seconds"] / 60)
    records["reached"] = records["leaders"].map(reached)
    ours = records[records["row"] == "shiftune"]
    return [
        {
            "Search": title,
            "Baseline": points(own["baseline"].median()),
            "Pick": spread(own["pick"], 1),
            "Minutes": spread(own["minutes"], 1),
            "Times as long": points(own["minutes"].median() / ours["minutes"].median()),
            f"Minutes to a leader with {bar:.1f}": spread(own["reached"], 1),
            "Times as long to it": points(own["reached"].median() / ours["reached"].median()),
            "Steps run": f"{own['share'].median():.0%}",
        }
        for title, own in records.groupby("row", sort=False)
    ]


def _many_trials(count: int, bench: Bench) -> Record:
    found = timed_search(_tiny_spec(bench, trials=count, **_UNSTOPPED))
    ends = [trial["end"] for trial in found["trials"]]
    first, last = (np.diff(part).mean() for part in (ends[:_PART], ends[-_PART:]))
    return {
        "Seconds for each of the first hundred trials": first,
        "… of the last hundred": last,
        "… times as long": last / first,
        "The driver's most memory, in GB": found["driver_gb"],
        "Seconds to close the search": found["seconds"] - ends[-1],
    }


def figure_rows(records: pd.DataFrame) -> Rows:
    """Return a row for each figure that the jobs have named, with its median and range over them."""
    figures = records.drop(columns="measured")
    return [{"Figure": title, "Value": spread(own.dropna())} for title, own in figures.items()]


_RACE = [
    *(Job(f"race.shiftune.{seed}", partial(_ours, seed), {"row": "shiftune"}) for seed in range(_ROUNDS)),
    Job("race.stock", partial(_stock, []), {"row": "The stock stack"}),
    Job("race.asha", partial(_stock, ["--asha"]), {"row": "… with ASHA and `reuse_actors`"}),
]
TABLES = [
    Table("whole_search", _RACE, _race_rows),
    Table("many_trials", [Job("many_trials", partial(_many_trials, 5000))], figure_rows),
]
