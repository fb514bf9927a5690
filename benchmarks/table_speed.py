"""The time of a default search on a table of 5,000 rows, against that of another checkout."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from common import arguments, processor
from peers.turns import ratios, spread
from servers import REPOSITORY


def seconds(checkout: Path, tables: Path) -> float:
    """From an empty home, with the baselines and the report."""
    data = {"source": str(tables / "male.csv"), "target": str(tables / "female.csv")}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.yaml").write_text(yaml.safe_dump({"name": "speed", "data": data}))
        packages = os.pathsep.join(str(checkout / name) for name in ("models", "tuner"))
        environment = os.environ | {"PYTHONPATH": packages, "SHIFTUNE_HOME": f"{folder}/home"}
        command, started = [sys.executable, "-m", "shiftune", "search", "spec.yaml"], time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr, check=True)
        return time.perf_counter() - started


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("other", type=Path, help="the checkout to compare with, such as the last release")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tables, checkouts = options.data.resolve() / "tables" / "adult", (REPOSITORY, options.other.resolve())
    rounds = [[seconds(checkout, tables) for checkout in checkouts] for _ in range(options.rounds)]
    ours, theirs = zip(*rounds, strict=True)
    print(f"On {processor()}, the search takes {spread(ours)} s here, and {spread(theirs)} s there.")
    print(f"The ratio is {spread(ratios(ours, theirs))}.")


if __name__ == "__main__":
    main()
