"""The default search on USPS to MNIST, against a DANN search on the stock stack. It can be resumed."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import product, takewhile
from pathlib import Path
from statistics import mean

import yaml

import shiftune
from common import arguments, digits, percent, print_table, processor, use_home
from peers.stock_search import BATCH, CHOICES, RANGES
from shiftune.records import ENSEMBLE
from shiftune.specs.space import Space
from shiftune.system.environment import head_environment, ray_environment
from shiftune.tracking.mlflow_store import local_uri, open_client
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Choice, Range
from shiftune_models.inputs.images.backbones import BACKBONES

TITLES = {"shiftune": "shiftune", "asha": "Stock, with ASHA and `reuse_actors`", "stock": "Stock"}
STOCK_TRIALS, STEPS = 40, BACKBONES["glyphs"].steps


def check_same_search() -> None:
    space = Space(["dann"], ModelConfig("glyphs", (1, 28, 28)), {})
    ours = {
        key.rpartition(".")[2]: values for key, (values, _) in space.keyed(space.published("dann")).items()
    }
    theirs = {name: Range(*ends, log=True) for name, ends in RANGES.items()}
    assert ours == theirs | {name: Choice(tuple(values)) for name, values in CHOICES.items()}, ours
    assert BACKBONES["glyphs"].batch_size == BATCH


def run_ours(data: dict[str, str], output: Path, seed: int) -> None:
    """From an empty home, with the baselines and the report. Trials are audited after the clock stops."""
    spec = {"name": "speed", "data": {role: data[role] for role in ("source", "target")}}
    spec |= {"search": {"seed": seed}, "resources": {"gpus_per_trial": 0}}
    with tempfile.TemporaryDirectory() as folder:
        use_home(Path(folder, "home"))
        Path(folder, "spec.yaml").write_text(yaml.safe_dump(spec))
        started = time.time()
        command = [sys.executable, "-m", "shiftune", "search", "spec.yaml"]
        subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
        seconds, best, client = time.time() - started, shiftune.best("speed"), open_client(local_uri())

        def audited(number: int) -> float:
            model = shiftune.pull("speed", Path(tempfile.mkdtemp(dir=folder), "model"), trial=number)
            return shiftune.evaluate(model, data["audit"]).accuracy

        records = [x for x in shiftune.trials("speed") if not x.is_baseline and x.method != ENSEMBLE]
        ends = {x.number: client.get_run(x.run_id).info.end_time / 1000 - started for x in records}
        leaders, score = [], -math.inf
        for record in sorted((x for x in records if x.state == "complete"), key=lambda x: ends[x.number]):
            if record.score > score:
                leaders, score = [*leaders, [ends[record.number], audited(record.number)]], record.score
        figures = {
            "seconds": seconds,
            "leaders": [*leaders, [seconds, audited(best.trial.number)]],
            "baseline": audited(best.baseline.number),
            "share": mean(record.steps for record in records) / STEPS,
        }
    output.write_text(json.dumps(figures))


def run_stock(data: dict[str, str], output: Path, seed: int, asha: bool) -> None:
    command = [sys.executable, "-m", "peers.stock_search", *data.values(), str(output), *["--asha"] * asha]
    with tempfile.TemporaryDirectory() as folder:
        # Only what keeps Ray and MLflow on this machine.
        environment = os.environ | ray_environment({}) | head_environment(Path(folder))
        environment |= {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "PYTHONPATH": str(Path(__file__).resolve().parent),
        }
        command += [
            f"--trials={STOCK_TRIALS}",
            f"--steps={STEPS}",
            f"--seed={seed}",
            f"--started={time.time()}",
        ]
        subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr, check=True)


def reached(leaders: list[list[float]], bar: float) -> str:
    """The minutes from which every leader had that accuracy."""
    held = [*takewhile(lambda leader: leader[1] >= bar, reversed(leaders))]
    return f"{held[-1][0] / 60:.1f}" if held else "never"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression, for names such as asha.0")
    options = parser.parse_args()
    check_same_search()
    data, figures = digits(options.data.resolve(), "usps", "mnist"), {}
    (folder := options.home.resolve() / "speed").mkdir(parents=True, exist_ok=True)
    for seed, name in product(range(3), TITLES):  # in turns, in case the machine drifts
        kept = folder / f"{name}.{seed}.json"
        if re.search(options.only, kept.stem) and not kept.exists():
            run_ours(data, kept, seed) if name == "shiftune" else run_stock(data, kept, seed, name == "asha")
        if kept.exists():
            figures[name, seed] = json.loads(kept.read_text())
    bar = min((x["leaders"][-1][1] for (name, _), x in figures.items() if name != "shiftune"), default=0)
    print(f"On {processor()}\n")
    print_table(
        [
            {
                "Search": f"{TITLES[name]}, seed {seed}",
                "Minutes": f"{each['seconds'] / 60:.1f}",
                f"Minutes to a leader with {percent(bar)}": reached(each["leaders"], bar),
                "Share of the steps run": f"{each['share']:.0%}",
                "Pick": percent(each["leaders"][-1][1]),
                "Baseline": percent(each.get("baseline")),
            }
            for (name, seed), each in sorted(figures.items())
        ]
    )


if __name__ == "__main__":
    main()
