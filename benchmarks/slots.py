"""What one more trial costs a slot beyond its training and scoring, and what a second slot adds.

With --other, only the cost of a digit trial, side by side with that in another checkout.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import torch
from mlflow import MlflowClient

import shiftune
from common import arguments, digits, print_table, processor, tiny_domains, use_home
from peers.turns import ratios, spread
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import load_spec
from shiftune.system.allocator import keep_freed_memory
from shiftune.tracking.mlflow_store import local_uri
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs import find_descriptors
from shiftune_models.nets.runtime import using_threads
from shiftune_models.training.resolution import start_learner
from shiftune_models.validation.scoring import Scorer, sample_size
from shiftune_models.validation.survey import Survey

_SHORT_TRIALS, _LONGER_TRIALS, _LONGER_STEPS = 25, 5, 200  # the trials are for each slot
_SETTLING = 2  # trials, by when every worker is up
# It runs on a checkout's own copy of this file, which knows that checkout's modules. A line asks for a round.
_CONTENDER = """
import logging, sys
from pathlib import Path
import slots

data, folder = map(Path, sys.argv[1:])
logging.disable(logging.WARNING)
slots.keep_freed_memory()
slots.use_home(folder)
digits, count = slots.workloads(data, folder)["digits"], slots._SHORT_TRIALS
closing = slots.timed(slots.spec_for(digits, 0, 2))[1]
print(closing, flush=True)
for _ in sys.stdin:
    span, late = slots.timed(spec := slots.spec_for(digits, count, 2))
    bare = slots.training_and_scoring(spec, slots.ArrayStore(folder / "bare"), 9)
    print(bare, (span + max(late - closing, 0)) / count - bare, flush=True)
"""


def workloads(data: Path, folder: Path) -> dict[str, dict]:
    """Short trials, so that the noise in their training does not hide the rest. They still report 20 times.

    Those on vectors draw enough rows to store as many predictions and features as any trial does.
    """
    images = {role: place for role, place in digits(data, "usps", "mnist").items() if role != "audit"}
    return {
        "longer": {"data": images, "method": "dann", "train": {"steps": _LONGER_STEPS}},
        "digits": {"data": images, "method": "dann", "train": {"steps": 20, "batch_size": 4}},
        "vectors": {
            "data": tiny_domains(folder, 10_000),
            "method": "source_only",
            "train": {"steps": 20, "batch_size": 1900},
        },
    }


def spec_for(workload: dict, trials: int, slots: int) -> dict:
    # So that all trials cost the same, and none diverges.
    space = {"batch_norm": "joint", "input_norm": "fixed", "lr": {"low": 0.001, "high": 0.003}}
    search = {"sampler": "tpe", "baselines": 0, "stopping": {"enabled": False}, "space": space}
    search |= {"trials": _SETTLING + trials * slots, "concurrency": slots}
    return workload | {"name": uuid.uuid4().hex, "search": search, "resources": {"gpus_per_trial": 0}}


def timed(spec: dict) -> tuple[float, float]:
    """Seconds from the end of the settling trials to that of the last, and from there to the search's."""
    shiftune.search(spec, show_progress=False, report=False)
    done, client = time.time(), MlflowClient(local_uri())
    records = shiftune.trials(spec["name"])
    assert all(record.state == "complete" for record in records)
    assert all(client.list_artifacts(record.run_id, "model") for record in records)
    ends = sorted(client.get_run(record.run_id).info.end_time / 1000 for record in records)
    return ends[-1] - ends[_SETTLING - 1], done - ends[-1]


def training_and_scoring(spec: dict, store: ArrayStore, repeats: int = 15) -> float:
    """Of one such trial, here, with nothing around it."""
    plan = make_plan(load_spec(spec), store)[0]
    config, domains = shiftune.best(spec["name"]).config.ending_at(None), plan.prepared.domains
    samples = [store.open(part.digest)[: sample_size(config)] for part in (domains.source, domains.target)]
    survey = Survey.of(*find_descriptors(config.model, *samples), domains.source.shares, None)
    scorer, seconds = Scorer(config, domains, store.open, plan.validator.score, survey), []
    for _ in range(repeats):
        trainer = start_learner(config, plan.prepared, store.open, torch.device("cpu"))
        started = time.perf_counter()
        with using_threads(1):
            for report in trainer.run():
                if report.step % (config.train.steps // 5) == 0:
                    scorer.assess(trainer.model.infer)
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[repeats // 2]


def side_by_side(data: Path, other: Path, rounds: int) -> None:
    """The checkouts take turns, each in a process of its own."""

    def answer(process: subprocess.Popen) -> list[float]:
        if not (line := process.stdout.readline()):
            raise SystemExit("A search failed.")
        return [float(word) for word in line.split()]

    checkouts, processes, figures = (Path(__file__).resolve().parents[1], other.resolve()), [], ([], [])
    with ExitStack() as stack:
        for checkout in checkouts:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            packages = os.pathsep.join(str(checkout / name) for name in ("models", "tuner", "benchmarks"))
            command = [sys.executable, "-c", _CONTENDER, data.resolve(), folder]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            process = subprocess.Popen(
                command, cwd=folder, env=os.environ | {"PYTHONPATH": packages}, **pipes
            )
            processes.append(stack.enter_context(process))
            answer(process)
        for _ in range(rounds):
            for process, own in zip(processes, figures, strict=True):
                process.stdin.write("\n")
                own.append(answer(process))
    bares, rests = zip(*(zip(*own, strict=True) for own in figures), strict=True)
    print(f"{rounds} rounds on {processor()}\n")
    print_table(
        [
            {"Checkout": checkout.name, "Training and scoring": spread(bare), "The rest": spread(rest)}
            for checkout, bare, rest in zip(checkouts, bares, rests, strict=True)
        ]
    )
    print(f"\nThe rest here is {spread(ratios(*rests))} of that there.")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--other", type=Path, help="a checkout to compare with, such as the last release")
    options = parser.parse_args()
    if options.other:
        side_by_side(options.data, options.other, options.rounds)
        return
    logging.disable(logging.WARNING)
    keep_freed_memory()
    extra, bare, longer, closing = defaultdict(list), defaultdict(list), defaultdict(list), 0.0
    with tempfile.TemporaryDirectory() as folder:
        use_home(Path(folder))
        kinds = workloads(options.data, Path(folder))
        for _ in range(options.rounds):
            for slots in (1, 2):
                span, closing = timed(spec_for(kinds["longer"], _LONGER_TRIALS, slots))
                longer[slots].append(60 * _LONGER_TRIALS * slots / span)
            # With two slots on two cores, the driver's work is at the trials' expense too.
            for kind in ("digits", "vectors"):
                span, late = timed(spec := spec_for(kinds[kind], _SHORT_TRIALS, 2))
                bare[kind].append(training_and_scoring(spec, ArrayStore(Path(folder, "bare"))))
                # Any search has to close. What short trials leave for MLflow beyond that is their cost.
                extra[kind].append((span + max(late - closing, 0)) / _SHORT_TRIALS - bare[kind][-1])
    print(f"{options.rounds} rounds on {processor()}\n")
    print_table(
        [
            {"Trial": kind, "Training and scoring": spread(bare[kind]), "The rest": spread(extra[kind])}
            for kind in extra
        ]
    )
    print(
        f"\nTrials of {_LONGER_STEPS} steps a minute: {spread(longer[1], 1)} on one slot, and "
        f"{spread(longer[2], 1)} on two. That is {spread(ratios(longer[2], longer[1]))} times as many."
    )


if __name__ == "__main__":
    main()
