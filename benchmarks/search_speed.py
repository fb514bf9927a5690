"""A DANN search on USPS to MNIST, against the stock stack. Run `make install-peers` first."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import yaml

import shiftune
from common import PEERS_PYTHON, arguments, digits, percent, print_table, processor, use_home
from peers.stock_search import BATCH, CHOICES, RANGES
from shiftune.specs.space import Space
from shiftune.system.environment import head_environment, ray_environment
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Choice, Range
from shiftune_models.inputs.images.backbones import BACKBONES

STOCK = {"stock": "The stock stack", "asha": "… with ASHA and `reuse_actors`"}
SEEDS = {"shiftune": 0, "shiftune1": 1, "shiftune2": 2}
ORDER = ("shiftune", *STOCK, "shiftune1", "shiftune2")  # ours on both sides, in case the machine drifts


def check_same_search() -> None:
    space = Space(["dann"], ModelConfig("digits", (1, 28, 28)), {})
    ours = {
        key.rpartition(".")[2]: values for key, (values, _) in space.keyed(space.published("dann")).items()
    }
    theirs = {name: Range(*ends, log=True) for name, ends in RANGES.items()}
    assert ours == theirs | {name: Choice(tuple(values)) for name, values in CHOICES.items()}, ours
    assert BACKBONES["digits"].batch_size == BATCH


def run_ours(data: dict[str, str], trials: int, steps: int, output: Path, seed: int) -> None:
    """From an empty home, with the baselines and the report. The pick is audited after the clock stops."""
    spec = {"name": "speed", "data": {role: data[role] for role in ("source", "target")}, "method": "dann"}
    spec |= {"train": {"steps": steps}, "resources": {"gpus_per_trial": 0}}
    spec |= {"search": {"trials": trials, "seed": seed, "recipe": "published"}}
    with tempfile.TemporaryDirectory() as folder:
        use_home(Path(folder, "home"))
        Path(folder, "spec.yaml").write_text(yaml.safe_dump(spec))
        started = time.time()
        command = [sys.executable, "-m", "shiftune", "search", "spec.yaml"]
        subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
        seconds, records = time.time() - started, shiftune.trials("speed")
        figures = {
            "seconds": seconds,
            "pick": shiftune.evaluate(shiftune.pull("speed", Path(folder, "model")), data["audit"]).accuracy,
            "steps": sum(record.steps for record in records if not record.is_baseline),
            "trials": [record.to_dict() for record in records],
        }
    output.write_text(json.dumps(figures))


def run_stock(data: dict[str, str], trials: int, steps: int, output: Path, asha: bool) -> None:
    command = [PEERS_PYTHON, "-m", "peers.stock_search", *data.values(), str(output), *["--asha"] * asha]
    with tempfile.TemporaryDirectory() as folder:
        # Only what keeps Ray and MLflow on this machine.
        environment = os.environ | ray_environment({}) | head_environment(Path(folder))
        environment |= {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "PYTHONPATH": str(Path(__file__).resolve().parent),
        }
        command += [f"--trials={trials}", f"--steps={steps}", f"--started={time.time()}"]
        subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr, check=True)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--steps", type=int, default=BACKBONES["digits"].steps)
    options = parser.parse_args()
    check_same_search()
    data, figures = digits(options.data.resolve(), "usps", "mnist"), {}
    for name in ORDER:
        kept = options.home.resolve() / "figures" / f"speed-{name}-{options.trials}-{options.steps}.json"
        kept.parent.mkdir(parents=True, exist_ok=True)
        if not kept.exists() and name in SEEDS:
            run_ours(data, options.trials, options.steps, kept, SEEDS[name])
        elif not kept.exists():
            run_stock(data, options.trials, options.steps, kept, name == "asha")
        figures[name] = json.loads(kept.read_text())
    ours = median(figures[name]["seconds"] for name in SEEDS)
    titles = {name: f"shiftune, seed {seed}" for name, seed in SEEDS.items()} | STOCK
    print(f"{options.trials} trials of {options.steps} steps on {processor()}\n")
    print_table(
        [
            {
                "Search": titles[name],
                "Minutes": f"{each['seconds'] / 60:.1f}",
                "Times shiftune's median": f"{each['seconds'] / ours:.2f}",
                "Share of the steps run": f"{each['steps'] / options.trials / options.steps:.0%}",
                "Pick": percent(each["pick"]),
            }
            for name, each in figures.items()
        ]
    )
    trials = [trial for name in SEEDS for trial in figures[name]["trials"]]
    share = sum(x["seconds"] for x in trials if x["is_baseline"]) / sum(x["seconds"] for x in trials)
    print(f"\nshiftune also ran baselines, which took {share:.0%} of its trials' time.")


if __name__ == "__main__":
    main()
