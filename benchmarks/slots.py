"""What one more trial costs a slot beyond its training and scoring, and what a second slot adds."""

import logging
import tempfile
import time
from pathlib import Path

import torch
from mlflow import MlflowClient

import shiftune
from common import arguments, digits, print_table, processor, use_home
from peers.turns import ratios, spread
from shiftune.searching.plan import make_plan
from shiftune.spec import load_spec
from shiftune.tracking.store import local_uri
from shiftune_models.allocator import keep_freed_memory
from shiftune_models.data.store import ArrayStore
from shiftune_models.runtime import using_threads
from shiftune_models.scoring import Scorer
from shiftune_models.survey import Survey, descriptors
from shiftune_models.training import Trainer

# Trials so short that the noise in their training does not hide the rest. They still report 20 times.
SHORT, LONGER = {"steps": 20, "batch_size": 4}, {"steps": 200}
_SHORT_TRIALS, _LONGER_TRIALS = 30, 5  # a slot
_SETTLING = 2  # trials, by when every worker is up


def spec_for(data: Path, name: str, train: dict[str, int], trials: int, slots: int) -> dict:
    inputs = digits(data, "usps", "mnist")
    return {
        "name": name,
        "data": {role: inputs[role] for role in ("source", "target")},
        "method": "dann",
        "train": train,
        "search": {
            "trials": _SETTLING + trials,
            "concurrency": slots,
            "sampler": "tpe",
            "baselines": 0,
            "stopping": {"enabled": False},
            # So that all trials cost the same, and none diverges.
            "space": {"batch_norm": "per_domain", "input_norm": "fixed", "lr": 0.003},
        },
        "resources": {"gpus_per_trial": 0},
    }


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
    config, domains = shiftune.best(spec["name"]).config.ending_at(None), plan.materials.domains
    samples = [store.open(part.digest)[:128] for part in (domains.source, domains.target)]
    survey = Survey.of(*descriptors(*samples, are_features=False), domains.source.class_shares, None)
    scorer, seconds = Scorer(config, domains, store.open, plan.validator.score, survey), []
    for _ in range(repeats):
        trainer = Trainer(config, plan.materials, store.open, torch.device("cpu"))
        started = time.perf_counter()
        with using_threads(1):
            for report in trainer.run():
                if report.step % (config.train.steps // 5) == 0:
                    scorer.assess(trainer.network)
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[repeats // 2]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    keep_freed_memory()
    extra, longer, bare = {1: [], 2: []}, {1: [], 2: []}, []
    with tempfile.TemporaryDirectory() as folder:
        use_home(Path(folder))
        for number in range(options.rounds):
            for slots in (1, 2):
                count = _LONGER_TRIALS * slots
                span, closing = timed(spec_for(options.data, f"long-{slots}-{number}", LONGER, count, slots))
                longer[slots].append(span / count)
                count = _SHORT_TRIALS * slots
                spec = spec_for(options.data, f"short-{slots}-{number}", SHORT, count, slots)
                # Any search has to close. What short trials leave for MLflow beyond that is their cost.
                span, late = timed(spec)
                bare.append(training_and_scoring(spec, ArrayStore(Path(folder, "bare"))))
                extra[slots].append(slots * (span + max(late - closing, 0)) / count - bare[-1])
    print(
        f"{options.rounds} rounds on {processor()}. A short trial trains and scores for {spread(bare)} s.\n"
    )
    print_table(
        [
            {
                "Slots": slots,
                "Further seconds of a slot, for a short trial": spread(extra[slots]),
                f"Trials of {LONGER['steps']} steps a minute": spread([60 / x for x in longer[slots]], 1),
                "Times one slot's": spread(ratios(longer[1], longer[slots])),
            }
            for slots in (1, 2)
        ]
    )


if __name__ == "__main__":
    main()
