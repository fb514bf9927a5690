"""What a small search spends outside its trials, against `import torch` and against other checkouts."""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from common import print_table, processor, tiny_domains
from peers.turns import ratios, spread

_HERE = Path(__file__).resolve().parents[1]
_PACKAGES = ("models", "tuner")


def installed(checkout: Path, folder: Path) -> str:
    """A PYTHONPATH. The copies are compiled, as an installer would leave them."""
    for name in _PACKAGES:
        shutil.copytree(checkout / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)
    return os.pathsep.join(str(folder / name) for name in _PACKAGES)


def importing_torch() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - started


def searching(packages: str, spec: Path) -> tuple[float, float]:
    """Seconds until the first trial has ended, and from the last one's end to the command's.

    The first trial counts, so that no import can hide in it.
    """
    with tempfile.TemporaryDirectory(dir=spec.parent) as home:
        environment = os.environ | {"PYTHONPATH": packages, "SHIFTUNE_HOME": home}
        command, started = [sys.executable, "-m", "shiftune", "search", spec], time.perf_counter()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=home, env=environment, **pipes) as driver:
            lines = [(time.perf_counter(), line) for line in driver.stdout]
        done = time.perf_counter()
        if driver.returncode or not any(Path(home).rglob("report.html")):
            raise SystemExit("".join(line for _, line in lines) + "The search failed, or stored no report.")
    ends = [when for when, line in lines if "] Trial " in line]
    return ends[0] - started, done - ends[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", type=Path, nargs="*", help="checkouts that take turns with this one")
    parser.add_argument("--rounds", type=int, help="by default 3, or 2 with several others")
    options = parser.parse_args()
    checkouts = [_HERE, *(other.resolve() for other in options.others)]
    rounds, torchs, parts = options.rounds or (3 if len(checkouts) < 3 else 2), [], [[] for _ in checkouts]
    with tempfile.TemporaryDirectory() as folder:
        spec = {
            "name": "small",
            "data": tiny_domains(Path(folder)),
            "method": "dann",
            "train": {"steps": 20, "batch_size": 16},
            "search": {"trials": 6, "baselines": 1},
        }
        (file := Path(folder, "spec.yaml")).write_text(yaml.safe_dump(spec))
        paths = [installed(checkout, Path(folder, str(n))) for n, checkout in enumerate(checkouts)]
        importing_torch()  # fills the disk's cache
        for _ in range(rounds):
            torchs.append(importing_torch())
            for packages, own in zip(paths, parts, strict=True):
                own.append(searching(packages, file))
    totals = [[before + after for before, after in own] for own in parts]
    print(f"{rounds} rounds on {processor()}. Importing torch takes {spread(torchs)} s.\n")
    print_table(
        [
            {
                "Checkout": checkout.name,
                "Before, s": spread([before for before, _ in own], 1),
                "After, s": spread([after for _, after in own], 1),
                "Both, s": spread(total, 1),
                "Times importing torch": spread(ratios(total, torchs), 1),
                f"{_HERE.name}'s share of that": spread(ratios(totals[0], total)),
            }
            for checkout, own, total in zip(checkouts, parts, totals, strict=True)
        ]
    )


if __name__ == "__main__":
    main()
