"""Trains every candidate for the portfolio on every task. Start it twice to use 2 cores."""

import re
import time
from contextlib import suppress

import torch
from filelock import FileLock, Timeout

from common import arguments, use_home
from portfolio_tasks import TASKS, pool
from remembered import Remembered
from shiftune.system.allocator import keep_freed_memory


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    keep_freed_memory()
    for task in (task for task in TASKS if re.search(options.only, task.name)):
        (folder := options.home / "portfolio" / task.name).mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(folder / "lock", timeout=0):
            started, own = time.process_time(), Remembered(task.spec(options.data, options.home), folder)
            for candidate in own.candidates([(own.plan.space.methods[0], {}), *pool(task.kind, own.plan)]):
                own.whole(candidate)
            print(f"Recorded {task.name} in {time.process_time() - started:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
