"""Run the replay benchmark's searches with stopping off, and store what any rule could look at.

Trials run in this process, through the search's own coordinator. Start it twice to use 2 cores.
"""

import json
import re
import shutil
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from common import arguments, use_home
from in_process import CPU, workload_here
from replay_tasks import Task, tasks
from shiftune.engine.coordinator import Coordinator
from shiftune.engine.plan import Plan, make_plan
from shiftune.engine.stopping import EarlyStopper
from shiftune.engine.trial_run import TrialRun
from shiftune.selection.outputs import OutputStore
from shiftune.specs.spec import StoppingSpec, load_spec
from shiftune.state.locking import SearchLock, study_url
from shiftune.state.storage import Storage
from shiftune.state.study import Study
from shiftune.system.home import data_cache
from shiftune.tracking.audit import Audit
from shiftune_models.data.domains import Unlabelled
from shiftune_models.data.store import ArrayStore
from shiftune_models.tasks.strata import entropy
from shiftune_models.validation.scoring import scored_rows

TRIALS = 30


class Unobserved:
    def started(self, *event: Any) -> None:
        """A replay has no screen and no MLflow."""

    reported = ended = started


class RecordedRun(TrialRun):
    """Keeps each scored checkpoint's outputs and audit accuracy, and each probe for a stall."""

    def record(self, coordinator: Coordinator, trial: Any, audit: Audit) -> tuple[dict, dict]:
        self.audit, self.arrays, self.accuracies, probes, history = audit, {}, {}, {}, {}
        chance = float(entropy(self._workload.prepared.domains.labelled.shares))

        def probe() -> float:
            return probes.setdefault(self._learner.steps_done, self._probe())

        stopper, stop = (
            EarlyStopper(
                StoppingSpec(), self._config.train.steps, chance, probe, not trial.is_baseline, chance
            ),
            None,
        )
        while trial.state == "running":
            update = self.advance()
            history[update.step] = update.curves
            stop = stop or stopper.check(update.step, update.curves)
            coordinator.report(trial, update)
        return {
            "trial": asdict(trial),
            "curves": history,
            "probes": probes,
            "audit": self.accuracies,
        }, self.arrays

    def _keep(self, step: int, assessment: Any) -> None:
        super()._keep(step, assessment)
        for domain in ("source", "target"):
            for name, values in vars(getattr(assessment, domain)).items():
                self.arrays[f"{step}.{domain}.{name}"] = values.clip(-6e4, 6e4).astype(np.float16)
        samples = self._open_array(self.audit.inputs.digest)
        self.accuracies[step] = self.audit.accuracy(
            self._learner.network.infer(samples).probabilities.argmax(1)
        )


def prepare(
    task: Task, data: Path, home: Path, store: ArrayStore, precision: str
) -> tuple[Plan, Audit, Audit]:
    """The plan, the audit, and the labels of the target itself."""
    spec = task.spec(data, home)
    search = {
        "trials": TRIALS,
        "sampler": "random",
        "seed": task.seed,
        "stopping": {"enabled": False},
    } | spec.get("search", {})
    train = spec.get("train", {}) | {"precision": precision}
    plan, _ = make_plan(load_spec(spec | {"search": search, "train": train}), store)
    plan.space.starts.clear()  # only networks have checkpoints to choose among
    plan = replace(plan, may_mix=False)
    audit, target = (
        Audit.prepare(path, plan, store) for path in (plan.spec.data.audit, plan.spec.data.target)
    )
    return plan, audit, target


def record(task: Task, data: Path, home: Path, precision: str, folder: Path) -> None:
    store = ArrayStore(data_cache())
    plan, audit, target = prepare(task, data, home, store, precision)
    workload = workload_here(plan, None, store)
    domains, trials = workload.prepared.domains, []
    if task.on_photos:
        audit = replace(audit, inputs=Unlabelled(domains.target.digest))
    np.savez(
        folder / "labels.npz",
        target=target.labels,
        scored=scored_rows(plan.template, domains, store.open),
        source=domains.source.labels,
        held_out=domains.source.held_out,
        validated=domains.source.validation_rows,
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(
            Study(SearchLock("replay", study_url("", f"sqlite:///{scratch}/study.db")), plan.space)
        ) as study,
    ):
        coordinator = Coordinator(plan, study, [], OutputStore(Storage(scratch), audit.task), Unobserved())
        while trial := coordinator.start_next():
            run = RecordedRun(plan.config(trial), workload, store.open, CPU)
            description, arrays = run.record(coordinator, trial, audit)
            np.savez(folder / f"{trial.number}.npz", **arrays)
            trials.append(description)
    search = {"version": 1, "task": asdict(task), "config": plan.template.to_dict(), "trials": trials}
    digests = {"source": domains.source.digest, "target": domains.target.digest}
    (folder / "search.json").write_text(json.dumps(search | {"digests": digests}))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("part", choices=("design", "held_out"))
    parser.add_argument(
        "--precision", choices=("fp32", "bf16"), default="fp32", help="bf16 is faster on a CPU that has it"
    )
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    for task in (task for task in tasks(options.part) if re.search(options.only, task.name)):
        folder = options.home / "replay" / task.name
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(f"{folder}.lock", timeout=0):
            if not (folder / "search.json").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                started = time.monotonic()
                record(task, options.data, options.home, options.precision, folder)
                print(f"Recorded {task.name} in {time.monotonic() - started:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
