"""How well shiftune chooses: on awkward targets, with few labels, by each validator, and with stopping."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import task_list as tasks
from accuracy import SHORT_DIGITS
from harness import Bench, Job, Record, Rows, Table, by_row, means, points
from searches import Search, audited
from shiftune.selection.validators import VALIDATORS
from shiftune.tracking.reader import StoredSearch
from shiftune_models.inputs.opening import open_labelled
from shiftune_models.tasks.classification.scores import SCORES
from task_list import Pair, frozen

_DRAWS, _BINS = 20, 10
_UNKNOWN = "A third unknown to the source"
_SUBSETS = {
    "Balanced": ("", ""),
    "Skewed 10 to 1": ("", ".skewed"),
    "A third of the classes missing": ("", ".missing"),
    _UNKNOWN: (".missing", ""),
}
_PHOTOS = {"Office-31": tasks.OFFICE, "Held out": tasks.WITH_CALTECH}


def _on_subset(pair: Pair, row: str) -> Search:
    source, target = _SUBSETS[row]
    sections = frozen(tasks.DINO) | {"data": {"unknown_classes": row == _UNKNOWN}}
    return Search(Pair(pair.data, pair.source + source, pair.target + target), "dino", sections)


_PHOTO_PAIRS = [(pair, part) for part, pairs in _PHOTOS.items() for pair in pairs]
_AWKWARD = [(_on_subset(pair, row), row, part) for row in _SUBSETS for pair, part in _PHOTO_PAIRS]


def _awkward_rows(records: pd.DataFrame) -> Rows:
    keys = ("baseline", "pick", "best")
    open_set = records[records["row"] == _UNKNOWN].assign(row="… by the harmonic mean of known and unknown")
    plain = by_row(records, "Target", {key: key for key in keys})
    return plain + by_row(open_set, "Target", {key: f"{key}_open" for key in keys})


def _with_labels(search: Search, bench: Bench) -> Record:
    """Give the finished search some of its target's labels in several ways, without storing them."""
    found = search.run(bench)
    stored = StoredSearch(search.name)
    task, candidates = stored.data.task, stored.candidates()
    config = stored.config(stored.trial(stored.selection.winner))
    target = search.pair.places(bench)["target"]
    samples, labels = open_labelled(target, "audit", config.data, config.model, task)
    truth = pd.Series(labels, samples.ids)[stored.data.target_ids].to_numpy()  # of the scoring sample
    figures = {x.number: audited(stored, x) for x in stored.trials() if x.audited is not None}

    def outcome(way: str, rows: Sequence[int]) -> Record:
        given = {row: truth[row] for row in rows}
        chosen = candidates.choose(given)
        estimate = candidates.estimate(chosen.winner, given)
        accuracy = figures[chosen.winner][""] / 100
        outputs = task.calibration.apply(candidates.outputs(chosen.winner).calibrated, chosen.recalibration)
        confidence, is_right = outputs.max(axis=1), outputs.argmax(axis=1) == truth
        gaps = np.bincount((confidence * _BINS).astype(int), confidence - is_right)
        return {
            "way": way,
            "loss": found["best"] - 100 * accuracy,
            "held": estimate.low <= accuracy <= estimate.high,
            "width": 100 * (estimate.high - estimate.low),
            "binomial": 100 * 2 * 1.645 * np.sqrt(accuracy * (1 - accuracy) / len(rows)) if rows else np.nan,
            "calibration": np.abs(gaps).sum() / len(truth),
        }

    in_rounds: list[int] = []
    for _ in range(3):
        in_rounds += candidates.to_label({row: truth[row] for row in in_rounds}, 10)
    outcomes = [outcome("None", []), outcome("30 suggested", candidates.to_label({}, 30))]
    outcomes.append(outcome("30 suggested, in three rounds", in_rounds))
    random = np.random.default_rng(0)
    for count in [30] * _DRAWS + [100] * _DRAWS:
        outcomes.append(outcome(f"{count} at random", random.permutation(len(truth))[:count].tolist()))
    ways = pd.DataFrame(outcomes).groupby("way", sort=False, as_index=False).mean()
    return {"ways": ways.to_dict("records")}


def labels_job(search: Search, is_held_out: bool) -> Job:
    facts = {"is_held_out": is_held_out, "is_table": search.pair.data.startswith("tables")}
    return Job(f"labels.{search.name}", partial(_with_labels, search), facts)


def _label_rows(records: pd.DataFrame) -> Rows:
    every = pd.DataFrame([record | way for record in records.to_dict("records") for way in record["ways"]])
    return [
        {
            "Labels": way,
            "Mean loss": points(own["loss"].mean()),
            "Worst loss": points(own["loss"].max()),
            "Mean loss on tables": points(own["loss"][own["is_table"]].mean()),
            "Interval held": f"{own['held'].mean():.0%}",
            "Interval held, on held-out sets": f"{own['held'][own['is_held_out']].mean():.0%}",
            **means(own, {"Interval width": "width", "Binomial width": "binomial"}),
            "Calibration error": points(own["calibration"].mean(), 3),
        }
        for way, own in every.groupby("way", sort=False)
    ]


def _verdict_rows(records: pd.DataFrame) -> Rows:
    gains, helped = records["pick"] - records["baseline"], records["verdict"] == "helped"
    parts = {"Over a point below the baseline": gains < -1, "3 points or more above it": gains >= 3}
    return [{"Picks": row, "`helped`": f"{helped[x].sum()} of {x.sum()}"} for row, x in parts.items()]


_JUDGED = [
    *((Search(pair), False) for pair in tasks.DESIGN_TABLES),
    *((Search(pair), True) for pair in tasks.HELD_OUT_TABLES),
    *((Search(pair, "resnet18", frozen(tasks.RESNET_18)), True) for pair in tasks.CELLS),
    *((search, part == "Held out") for search, _, part in _AWKWARD),
]


def validator_jobs(pair: Pair, part: str, sections: dict) -> list[Job]:
    """Return a search for each validator. They all draw the same 30 networks, and stop none."""
    search = {"trials": 30, "baselines": 0, "sampler": "random", "stopping": {"enabled": False}}
    shared = {"method": ["dann", "cdan", "mcc"], "search": search} | sections
    seed = zlib.crc32(pair.name.encode())
    names = [*VALIDATORS, *SCORES]
    searches = {name: Search(pair, name, shared | {"selection": {"validator": name}}, seed) for name in names}
    return [search.job(row=f"`{name}`", part=part, pair=pair.name) for name, search in searches.items()]


def _validator_rows(records: pd.DataFrame) -> Rows:
    """Measure each loss against the best trial of any of the pair's searches."""
    records["loss"] = records.groupby("pair")["best"].transform("max") - records["pick"]
    records["worst"] = records.groupby(["row", "part"])["loss"].transform("max")
    return by_row(records, "Validator", {"mean loss": "loss", "worst": "worst"})


_SHORT = {"train": {"steps": 200}}  # a third of the default for frozen features
_VALIDATED = [
    *((pair, "Design", frozen(tasks.RESNET_50) | _SHORT) for pair in tasks.OFFICE),
    *((pair, "Design", SHORT_DIGITS) for pair in tasks.pairs("digits", "usps mnist", "mnist mnist_m")),
    *((pair, "Held out", frozen(tasks.DINO) | _SHORT) for pair in tasks.WITH_CALTECH),
    *((pair, "Held out", SHORT_DIGITS) for pair in tasks.pairs("digits", "mnist usps", "usps mnist_m")),
]


def stopping_jobs(pair: Pair, row: str, seeds: int = 5) -> list[Job]:
    """Return searches with and without outranking. They draw at random, so both try the same networks."""
    raced = Search(pair, "raced", {"search": {"sampler": "random"}})
    whole = Search(pair, "unraced", {"search": {"sampler": "random", "stopping": {"rungs": []}}})
    return [
        replace(x, seed=n).job(row=row, seed=n, variant=x.variant)
        for n in range(seeds)
        for x in (raced, whole)
    ]


def _stopping_rows(records: pd.DataFrame) -> Rows:
    raced, whole = (records[records["variant"] == x].set_index(["row", "seed"]) for x in ("raced", "unraced"))
    raced = raced.assign(loss=whole["pick_served"] - raced["pick_served"])
    return [
        {
            "Task": title,
            "Networks' steps saved": f"{1 - own['share_of_steps'].mean():.0%}",
            "Mean loss": points(own["loss"].mean()),
            "Worst loss": points(own["loss"].max()),
        }
        for title, own in [*raced.groupby("row", sort=False), ("All", raced)]
    ]


_STOPPED = {
    "": "gas_drift.b2-b8 electricity.p1-p4 har.s9-s18 wisdm.s7-s18 wisdm.s35-s31 office31.amazon-webcam",
    "Held out: ": "gas_drift.b6-b9 mushroom.tapering-enlarging weather.d1-d5 cmapss.FD001-FD002 "
    "beijing_air.dongsi-dingling cwru.load0-load3 spam.sms-youtube",
}
_RACED = [(pair, use + pair.title) for use, names in _STOPPED.items() for pair in tasks.named(names)]
TABLES = [
    Table("awkward_targets", [x.job(row=row, part=part) for x, row, part in _AWKWARD], _awkward_rows),
    Table("verdicts", [search.job() for search, _ in _JUDGED], _verdict_rows),
    Table("labels", [labels_job(*each) for each in _JUDGED], _label_rows),
    Table("validators", [job for each in _VALIDATED for job in validator_jobs(*each)], _validator_rows),
    Table("stopping", [job for each in _RACED for job in stopping_jobs(*each)], _stopping_rows),
]
