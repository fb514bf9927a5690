"""Submit searches to a real cluster, break ten things in each, and check the records.

It needs root, and the servers that `make install-cluster` fetches.
"""

import os
import random
import shutil
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import pandas as pd
import psutil
from sqlalchemy.exc import OperationalError

import shiftune
from bookkeeping import placements, problems, study_rows
from common import tiny_domains
from harness import Bench, Job, Record, Rows, Table
from nodes import IDLE_WORKER, TOKEN, TRAINING_WORKER, Nodes
from servers import Server, wait_for
from shiftune.jobs.package import BOOTSTRAP
from stores import Stores, open_folder

FAULTS = {
    "driver": "The driver",
    "worker": "A worker",
    "node": "A node",
    "mlflow": "MLflow",
    "database": "The study's database",
    "device": "A GPU, by raising CUDA's error",
    "disk": "A disk, by filling it",
}
TWICE = ("worker", "mlflow", "database")
SEARCHES, TRIALS = 10, 30
_COUNTS = ("were interrupted", "lost their worker", "resumed from a checkpoint")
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
        os.environ["SHIFTUNE_HOME"] = str(self.nodes.laptop)
        self.data, self.code = tiny_domains(self.nodes.home), self.nodes.laptop / "any_gpu.py"
        self.code.write_text(_METHOD.format(broken=str(self.broken)))
        self._outages = stack.enter_context(ThreadPoolExecutor())

    def try_search(self, number: int) -> dict[str, Any]:
        chance, name = random.Random(number), f"faults-{number}"
        # Only storage that is a folder can fill up. Where it is S3, the driver dies twice.
        storage, own = ("s3://bucket/searches", "driver") if number % 3 == 2 else (str(self.disk), "disk")
        faults = [*(fault for fault in FAULTS if fault != "disk"), *TWICE, own]
        chance.shuffle(faults)
        spec = {
            "name": name,
            "data": self.data,
            "method": "on_any_gpu",
            "code": str(self.code),
            "train": {"steps": 300, "batch_size": 16},
            "search": {"trials": TRIALS, "baselines": 1, "baseline_seeds": 2, "checkpoint_every": "0.2s"},
            "storage": storage,
            "study": self.study,
            "tracking": {"uri": self.mlflow.uri},
        }
        self.broken.mkdir()
        log, injected, ended, outages = "", [], [], dict[str, Future[None]]()
        shiftune.submit(spec, address=self.nodes.address)
        for fault in faults:
            if not self._wait_for_moment(name, fault, chance):
                break  # the search has ended, and this fault is not counted
            with suppress(OperationalError):
                ended += [row for row in study_rows(self.study, name) if row["optuna"] != "RUNNING"]
            if fault in ("mlflow", "database"):  # the next fault may come while the server is away
                if fault in outages:
                    outages[fault].result()
                outages[fault] = self._outages.submit(self._restart, fault, chance.uniform(1, 8))
            elif not self._inject(fault, chance):
                break
            injected.append(fault)
            if fault in ("driver", "disk") and not self.nodes.processes(BOOTSTRAP):
                log += shiftune.logs(name, on_line=lambda line: None)
                for outage in outages.values():
                    outage.result()
                shiftune.submit(spec, address=self.nodes.address)
        log += shiftune.logs(name, on_line=lambda line: None)
        for outage in outages.values():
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
            "were interrupted": sum(row["state"] == "interrupted" for row in study_rows(self.study, name)),
            "lost their worker": log.count("died. The trial goes on"),
            "resumed from a checkpoint": len(placements(name, self.mlflow.uri, "resumed_from_step")),
            "problems": found,
        }

    def _wait_for_moment(self, name: str, fault: str, chance: random.Random) -> bool:
        """Workers and what they write can break only while trials run. The rest, also as a search starts."""
        due = shiftune.logs(name).count("] Trial ") + chance.randint(fault in ("worker", "node", "disk"), 1)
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
            found = wait_for(
                lambda: self.nodes.processes(TRAINING_WORKER) or not self.nodes.processes(BOOTSTRAP)
            )
            if found is True:
                return False
            with suppress(psutil.NoSuchProcess):
                chance.choice(found).kill()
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


def broken_search(number: int, bench: Bench) -> Record:
    with ExitStack() as stack:
        return Stage(stack).try_search(number)


def _rows(records: pd.DataFrame) -> Rows:
    counts = {f"Broken: {title}": records["faults"].sum().count(fault) for fault, title in FAULTS.items()}
    counts |= {f"Trials that {key}": records[key].sum() for key in _COUNTS}
    counts["Searches with complete records"] = (
        f"**{sum(not x for x in records['problems'])} of {len(records)}**"
    )
    return [{"": title, "Times": str(count)} for title, count in counts.items()]


TABLES = [Table("faults", [Job(f"faults.{n}", partial(broken_search, n)) for n in range(SEARCHES)], _rows)]
