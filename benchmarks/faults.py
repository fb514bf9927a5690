"""Submit searches to a real cluster, kill one thing at a seeded random moment of each, and check the records.

It needs root, and the servers that `make install-cluster` fetches.
"""

import argparse
import json
import os
import random
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

import shiftune
from bookkeeping import placements, problems, study_rows
from common import RUNS, print_table, tiny_domains, use_home
from nodes import IDLE_WORKER, TOKEN, TRAINING_WORKER, Nodes
from servers import Server, wait_for
from shiftune.jobs.package import BOOTSTRAP
from stores import Stores, open_folder

FAULTS = ("driver", "worker", "node", "mlflow", "database")
TRIALS, RUNS_IN_ALL = 6, 8  # with the baseline, on two seeds
_COUNTS = ("interrupted", "lost their worker", "resumed from a checkpoint")


class Stage:
    def __init__(self, stack: ExitStack) -> None:
        stores = Stores(stack)
        self.database, self.study, self.mlflow = stores.database, stores.study, stores.mlflow
        os.environ["RAY_AUTH_TOKEN"] = TOKEN
        self.nodes = stack.enter_context(Nodes(open_folder(stack), stores.s3.environment))
        for _ in range(2):
            self.nodes.add_worker()
        use_home(self.nodes.laptop)
        self.data = tiny_domains(self.nodes.home)

    def try_fault(self, number: int) -> dict[str, Any]:
        fault, chance, name = FAULTS[number % len(FAULTS)], random.Random(number), f"fault-{number}"
        spec = {
            "name": name,
            "data": self.data,
            "method": "dann",
            "train": {"steps": 600, "batch_size": 16},
            "search": {"trials": TRIALS, "baselines": 1, "baseline_seeds": 2, "checkpoint_every": "0.5s"},
            "storage": "s3://bucket/searches" if number % 2 else None,
            "study": self.study,
            "tracking": {"uri": self.mlflow.uri},
        }
        shiftune.submit(spec, address=self.nodes.address)
        # A worker can die only while it has a trial. The rest can also die as the search starts or ends.
        has_trials = fault in ("worker", "node")
        started = chance.randint(1, RUNS_IN_ALL - 1) if has_trials else chance.randint(0, RUNS_IN_ALL)
        wait_for(lambda: len(study_rows(self.study, name)) >= started)
        time.sleep(chance.uniform(0, 1.5))
        rows = study_rows(self.study, name)
        if not self.nodes.processes(BOOTSTRAP):
            raise RuntimeError(f"{name} ended before its fault: {shiftune.logs(name)}")
        self._inject(fault, chance)
        if fault == "driver":
            shiftune.logs(name, on_line=lambda line: None)
            shiftune.submit(spec, address=self.nodes.address)
        log = shiftune.logs(name, on_line=lambda line: None)
        ended = [row for row in rows if row["optuna"] != "RUNNING"]
        found = problems(name, TRIALS, self.study, self.mlflow.uri, ended)
        found += ["the job failed"] * (shiftune.status(name).state != "succeeded")
        try:
            titles = (IDLE_WORKER, TRAINING_WORKER, BOOTSTRAP)
            wait_for(lambda: not any(map(self.nodes.processes, titles)), 20)
        except TimeoutError:
            found.append("a process was left")
        if found:
            print(log)
        return {
            "fault": fault,
            "trials started": len(rows),
            "interrupted": sum(row["state"] == "interrupted" for row in study_rows(self.study, name)),
            "lost their worker": log.count("died. The trial goes on"),
            "resumed from a checkpoint": len(placements(name, self.mlflow.uri, "resumed_from_step")),
            "problems": found,
        }

    def _inject(self, fault: str, chance: random.Random) -> None:
        if fault == "driver":
            for process in self.nodes.processes(BOOTSTRAP):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        elif fault == "worker":
            chance.choice(wait_for(lambda: self.nodes.processes(TRAINING_WORKER))).kill()
        elif fault == "node":
            self.nodes.kill_worker(chance.choice(self.nodes.workers))
            self.nodes.add_worker()
        else:
            server: Server = self.mlflow if fault == "mlflow" else self.database
            server.kill()
            time.sleep(chance.uniform(1, 8))
            server.start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--home", type=Path, default=RUNS, help="where results are kept; delete it to rerun")
    options = parser.parse_args()
    kept = [options.home / "faults" / f"{number}.json" for number in range(options.faults)]
    with ExitStack() as stack:
        stage = None
        for number, path in enumerate(kept):
            if not path.exists():
                stage = stage or Stage(stack)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(stage.try_fault(number)))
                print(number, path.read_text(), flush=True)
    found = [json.loads(path.read_text()) for path in kept]
    print_table(
        [
            {
                "Killed": fault,
                "Searches": len(own),
                "With whole records": sum(not each["problems"] for each in own),
                **{f"Trials {key}": sum(each[key] for each in own) for key in _COUNTS},
            }
            for fault in FAULTS
            if (own := [each for each in found if each["fault"] == fault])
        ]
    )
    raise SystemExit(any(each["problems"] for each in found))


if __name__ == "__main__":
    main()
