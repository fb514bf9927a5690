"""The time of `shiftune --help`, against that of importing torch."""

import subprocess
import sys
import time
from pathlib import Path

from common import processor
from peers.turns import ratios, spread

_ROUNDS = 7


def seconds(*command: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    commands = (Path(sys.executable).with_name("shiftune"), "--help"), (sys.executable, "-c", "import torch")
    rounds = [[seconds(*command) for command in commands] for _ in range(1 + _ROUNDS)]
    ours, torchs = zip(*rounds[1:], strict=True)  # the first round fills the disk's cache
    print(f"On {processor()}, the help takes {spread(ours)} s, and importing torch {spread(torchs)} s.")
    print(f"The ratio is {spread(ratios(ours, torchs))}.")


if __name__ == "__main__":
    main()
