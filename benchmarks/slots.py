"""What one more trial costs a slot beyond its training and scoring, and what a second slot adds."""

import logging
import tempfile
import time
import uuid
from collections import defaultdict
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


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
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
