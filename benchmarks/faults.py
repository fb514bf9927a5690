"""Submit searches to a real cluster, break four to seven things in each, and check the records.

It needs root, and the servers that `make install-cluster` fetches.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy.exc import OperationalError

import shiftune
from bookkeeping import placements, problems, study_rows
from common import RUNS, print_table, tiny_domains, use_home
from nodes import IDLE_WORKER, TOKEN, TRAINING_WORKER, Nodes
from servers import Server, wait_for
from shiftune.jobs.package import BOOTSTRAP
from stores import Stores, open_folder

FAULTS = ("driver", "worker", "node", "mlflow", "database", "device", "disk")
TRIALS = 14
_COUNTS = ("interrupted", "lost their worker", "resumed from a checkpoint")
# The GPUs are logical, so a failing one is DANN raising CUDA's error on the node that a file names.
_METHOD = """
from pathlib import Path

import ray
import torch

from shiftune_models import register
from shiftune_models.methods.dann import Dann

@register
class OnAnyGpu(Dann):
    name = "on_any_gpu"

    def losses(self, batch, outputs, progress):
        if Path({broken!r}, ray.get_runtime_context().get_node_id()).exists():
            raise torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered")
        return super().losses(batch, outputs, progress)
"""


class Stage:
    def __init__(self, stack: ExitStack) -> None:
        stores, folder = Stores(stack), open_folder(stack)
        self.database, self.study, self.mlflow = stores.database, stores.study, stores.mlflow
        self.disk, self.broken = folder / "small", folder / "broken"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", self.disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", self.disk], check=True)
        os.environ["RAY_AUTH_TOKEN"] = TOKEN
        self.nodes = stack.enter_context(Nodes(folder, stores.s3.environment))
        for _ in range(2):
            self.nodes.add_worker()
        use_home(self.nodes.laptop)
        self.data, self.code = tiny_domains(self.nodes.home), self.nodes.laptop / "any_gpu.py"
        self.code.write_text(_METHOD.format(broken=str(self.broken)))
        self._outages = stack.enter_context(ThreadPoolExecutor())

    def try_search(self, number: int) -> dict[str, Any]:
        chance, name = random.Random(number), f"faults-{number}"
        first = FAULTS[number % len(FAULTS)]
        faults = [first, *chance.sample([x for x in FAULTS if x != first], 3 + number % 4)]
        storage = str(self.disk) if "disk" in faults else "s3://bucket/searches" if number % 2 else None
        spec = {
            "name": name,
            "data": self.data,
            "method": "on_any_gpu",
            "code": str(self.code),
            "train": {"steps": 600, "batch_size": 16},
            "search": {"trials": TRIALS, "baselines": 1, "baseline_seeds": 2, "checkpoint_every": "0.5s"},
            "storage": storage,
            "study": self.study,
            "tracking": {"uri": self.mlflow.uri},
        }
        self.broken.mkdir()
        log, injected, ended, outages = "", [], [], list[Future[None]]()
        shiftune.submit(spec, address=self.nodes.address)
        for fault in faults:
            if not self._wait_for_moment(name, fault, chance):
                break  # the search has ended, and this fault is not counted
            with suppress(OperationalError):
                ended += [row for row in study_rows(self.study, name) if row["optuna"] != "RUNNING"]
            if fault in ("mlflow", "database"):  # the next fault may come while the server is away
                outages.append(self._outages.submit(self._restart, fault, chance.uniform(1, 8)))
            elif not self._inject(fault, chance):
                break
            injected.append(fault)
            if fault in ("driver", "disk") and not self.nodes.processes(BOOTSTRAP):
                log += shiftune.logs(name, on_line=lambda line: None)
                for outage in outages:
                    outage.result()
                shiftune.submit(spec, address=self.nodes.address)
        log += shiftune.logs(name, on_line=lambda line: None)
        for outage in outages:
            outage.result()
        found = problems(name, TRIALS, self.study, self.mlflow.uri, ended)
        found += ["the job failed"] * (shiftune.status(name).state != "succeeded")
        try:
            titles = (IDLE_WORKER, TRAINING_WORKER, BOOTSTRAP)
            wait_for(lambda: not any(map(self.nodes.processes, titles)), 20)
        except TimeoutError:
            found.append("a process was left")
        if found:
            print(log)
        for folder in (self.broken, *self.disk.iterdir()):
            shutil.rmtree(folder)
        return {
            "faults": injected,
            "interrupted": sum(row["state"] == "interrupted" for row in study_rows(self.study, name)),
            "lost their worker": log.count("died. The trial goes on"),
            "resumed from a checkpoint": len(placements(name, self.mlflow.uri, "resumed_from_step")),
            "problems": found,
        }

    def _wait_for_moment(self, name: str, fault: str, chance: random.Random) -> bool:
        """Workers and what they write can break only while trials run. The rest, also as a search starts."""
        due = shiftune.logs(name).count("] Trial ") + chance.randint(fault in ("worker", "node", "disk"), 2)
        wait_for(lambda: shiftune.logs(name).count("] Trial ") >= due or not self.nodes.processes(BOOTSTRAP))
        time.sleep(chance.uniform(0, 1))
        return bool(self.nodes.processes(BOOTSTRAP)) and "Winner:" not in shiftune.logs(name)

    def _restart(self, fault: str, seconds: float) -> None:
        server: Server = self.mlflow if fault == "mlflow" else self.database
        server.kill()
        time.sleep(seconds)
        server.start()

    def _inject(self, fault: str, chance: random.Random) -> bool:
        if fault == "driver":
            for process in self.nodes.processes(BOOTSTRAP):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            wait_for(lambda: not self.nodes.processes(BOOTSTRAP))
        elif fault == "worker":
            wait_for(lambda: self.nodes.processes(TRAINING_WORKER) or not self.nodes.processes(BOOTSTRAP))
            if not (workers := self.nodes.processes(TRAINING_WORKER)):
                return False
            chance.choice(workers).kill()
        elif fault == "node":
            self.nodes.kill_worker(chance.choice(self.nodes.workers))
            self.nodes.add_worker()
        elif fault == "device":
            (self.broken / chance.choice(self.nodes.workers).node_id).touch()
        else:
            self._fill_disk()
        return True

    def _fill_disk(self) -> None:
        """Until the driver stops, since the journal frees room as it is sent."""
        with (self.disk / "filler").open("wb", buffering=0) as filler:
            drivers = self.nodes.processes(BOOTSTRAP)
            while drivers:
                with suppress(OSError):
                    filler.write(bytes(2**22))
                drivers = psutil.wait_procs(drivers, 0.02)[1]
        (self.disk / "filler").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--home", type=Path, default=RUNS, help="where results are kept; delete it to rerun")
    options, found, stage = parser.parse_args(), list[dict[str, Any]](), None
    with ExitStack() as stack:
        for number in count():
            if sum(len(each["faults"]) for each in found) >= options.faults:
                break
            if not (path := options.home / "faults" / f"search-{number}.json").exists():
                stage = stage or Stage(stack)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(stage.try_search(number)))
                print(time.strftime("%X"), number, path.read_text(), flush=True)
            found.append(json.loads(path.read_text()))
    groups = {fault: [each for each in found if fault in each["faults"]] for fault in FAULTS} | {"all": found}
    print_table(
        [
            {
                "Broken": fault,
                "Searches": len(own),
                "With whole records": sum(not each["problems"] for each in own),
                **{f"Trials {key}": sum(each[key] for each in own) for key in _COUNTS},
            }
            for fault, own in groups.items()
        ]
    )
    raise SystemExit(any(each["problems"] for each in found))


if __name__ == "__main__":
    main()
