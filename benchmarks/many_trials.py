"""A search of many tiny trials: whether its last trials cost more than its first, and the driver's memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from common import print_table, tiny_domains

_PART, _MOST_ROWS = 100, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    count = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder:
        spec = {
            "name": "many",
            "data": tiny_domains(Path(folder)),
            "method": "dann",
            "train": {"steps": 20, "batch_size": 16},  # the fewest that still give 20 reports
            "search": {"trials": count, "sampler": "tpe", "baselines": 0, "stopping": {"enabled": False}},
        }
        Path(folder, "spec.yaml").write_text(yaml.safe_dump(spec))
        command = [sys.executable, "-m", "shiftune", "search", "spec.yaml"]
        environment = os.environ | {"SHIFTUNE_HOME": str(Path(folder, "home"))}
        ends, cpu, peak = [], [], 0.0
        with psutil.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as driver:
            for line in driver.stderr:
                if "] Trial " in line:
                    ends.append(time.monotonic())
                    cpu.append(sum(driver.cpu_times()[:2]))
                elif not line.startswith("many:"):
                    print(line, end="")
                if len(ends) == count:
                    break
            while driver.poll() is None:
                with suppress(OSError, IndexError):  # the kernel keeps the high-water mark
                    peak = int(Path(f"/proc/{driver.pid}/status").read_text().split("VmHWM:")[1].split()[0])
                time.sleep(0.1)
        closing = time.monotonic() - ends[-1]
    if driver.returncode:
        raise SystemExit(driver.returncode)
    # The clock starts when the first trial ends, so that starting Ray does not flatter the ratio.
    parts = [(start, min(start + _PART, count) - 1) for start in range(0, count, _PART)]
    seconds = [(ends[last] - ends[first]) / (last - first) for first, last in parts]
    every = -(-len(parts) // _MOST_ROWS)
    print_table(
        [
            {
                "Trials": f"{first + 1} to {last + 1}",
                "Seconds a trial": f"{each:.3f}",
                "The driver's CPU seconds a trial": f"{(cpu[last] - cpu[first]) / (last - first):.3f}",
            }
            for n, ((first, last), each) in enumerate(zip(parts, seconds, strict=True))
            if n % every == 0 or last == count - 1
        ]
    )
    print(f"The last hundred cost {seconds[-1] / seconds[0]:.2f} times the first.")
    print(
        f"The driver held at most {peak * 1024 / 1e9:.2f} GB. Closing, with the report, took {closing:.0f} s."
    )


if __name__ == "__main__":
    main()
