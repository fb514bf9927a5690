"""How well shiftune chooses: on awkward targets, by each validator, and with stopping."""

import zlib
from dataclasses import replace

import pandas as pd

import task_list as tasks
from accuracy import SHORT_DIGITS
from harness import Job, Rows, Table, by_row, points
from searches import Search
from shiftune.selection.validators import VALIDATORS
from shiftune_models.tasks.classification.scores import SCORES
from task_list import Pair, frozen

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
    Table("validators", [job for each in _VALIDATED for job in validator_jobs(*each)], _validator_rows),
    Table("stopping", [job for each in _RACED for job in stopping_jobs(*each)], _stopping_rows),
]
