"""How accurate the picks are, on each kind of input and with each method."""

import shutil
from functools import partial

import pandas as pd

import task_list as tasks
from harness import Bench, Job, Record, Rows, Table, by_row, mean_table, means
from plain_models import plain_job, probe_job
from searches import Search, run_search
from task_list import Pair, frozen

SEEDS = (0, 1, 2)
CHOICES = {"Baseline": "baseline", "Pick": "pick", "Best trial": "best"}
PROBED = {"Probe": "probe"} | CHOICES
_BESIDE_PLAIN = {"Plain": "plain"} | CHOICES
RESNET = "resnet", frozen(tasks.RESNET_50)


def _photos(pairs: list[Pair], variant: str = "default", sections: dict | None = None) -> list[Job]:
    searches = [Search(pair, variant, sections or {}) for pair in pairs]
    return [search.job() for search in searches] + [probe_job(x) for x in searches]


_FEW = {"trials": 6, "baselines": 1, "baseline_seeds": 1}
_BLOCKS = {"model": {"backbone": tasks.RESNET_18, "last_blocks": 1}, "search": _FEW}
_CELLS = [*_photos(tasks.CELLS), Search(tasks.CELLS[0], "blocks", _BLOCKS).job(row="With `last_blocks: 1`")]


def _beside_plain(pairs: list[Pair], **facts: str) -> list[Job]:
    return [job for pair in pairs for job in (Search(pair).job(**facts), plain_job(pair, **facts))]


# The portfolio for series was chosen on other pairs of these sets.
_HAR = tasks.named("har.s2-s11 har.s6-s23")
_WISDM = tasks.named("wisdm.s20-s30 wisdm.s17-s23")
_CWRU = tasks.pairs("series/cwru", "load1 load2")
_KINDS = [
    *_beside_plain(tasks.REVIEWS, row="`amazon_reviews`, both ways", ending=""),
    *_beside_plain(tasks.SPAM, row="`spam`, both ways", ending=""),
    *_beside_plain(_HAR, row="`har`, two pairs", ending="_f1"),
    *_beside_plain(_WISDM, row="`wisdm`, two pairs", ending="_f1"),
    *_beside_plain(_CWRU, row="`cwru`, one pair", ending="_f1"),
]


def _kind_rows(records: pd.DataFrame) -> Rows:
    return [
        {"Mean of": row} | means(own, {title: key + ending for title, key in _BESIDE_PLAIN.items()})
        for (row, ending), own in records.groupby(["row", "ending"], sort=False)
    ]


_METHODS = "source_only dann dsn mada cdan adda dan jan coral mcc weighted_mada"
_SHARP = {"similarity_temperature": 0.1}
_SINGLE = {"discriminators": "single"} | _SHARP
_ABLATIONS = {
    "one discriminator, and no inter-class constraint": _SINGLE | {"lambda_separation": 0},
    "one discriminator": _SINGLE,
    "prediction weights alone": {"target_weights": "prediction"} | _SHARP,
    "similarity weights alone": {"target_weights": "similarity"},
}
SHORT_DIGITS = {"train": {"steps": 1000, "batch_size": 32}}  # fewer samples than the default


def _method_jobs(part: str, pair: Pair, sections: dict, ablations: dict[str, dict]) -> list[Job]:
    rows = {f"`{method}`": (method, {}) for method in _METHODS.split()}
    rows |= {f"… with {title}": ("weighted_mada", space) for title, space in ablations.items()}
    jobs = []
    for number, (row, (method, space)) in enumerate(rows.items()):
        # The baselines are the same for every method, so only the first search runs them.
        search = {"trials": 12, "baselines": 0 if number else 12, "baseline_seeds": 1, "recipe": "published"}
        own = sections | {"method": method, "search": search | {"space": space}}
        jobs.append(Search(pair, f"{method}{number}", own).job(row=row, part=part))
    return jobs


def _method_rows(records: pd.DataFrame) -> Rows:
    baselines = records.dropna(subset="baseline").eval("pick = baseline")
    baselines = baselines.assign(row="The baseline", best=None)
    return by_row(pd.concat([baselines, records]), "Method", {"pick": "pick", "best": "best"})


def _transfer(seed: int, bench: Bench) -> Record:
    """Run each method once at its defaults, but with fewer and shorter meta-updates, to fit two cores."""
    few = bench.folder(f"cifar10.{seed}")
    for folder in (bench.data / "cifar10" / "train").iterdir():
        for image in sorted(folder.iterdir())[:100]:
            shutil.copy(image, bench.folder(few.name, folder.name))
    spec = {
        "name": f"l2t.{seed}",
        "data": {"target_train": str(few), "audit": f"{bench.data}/cifar10/test", "validation_fraction": 0.2},
        "model": {"backbone": "vgg9_small", "teachers": [tasks.RESNET_18]},
        "train": {"steps": 2000, "batch_size": 32},
        "search": _FEW | {"trials": 1, "seed": seed, "space": {"meta_interval": 25, "inner_steps": 1}},
    }
    trials = pd.DataFrame(run_search(spec)["trials"]).query("state == 'complete'").sort_values("score")
    return (100 * trials.groupby("method")["audit_accuracy"].last()).to_dict()


def _in_precision(precision: str, method: str, terms: dict[str, float], seed: int) -> Job:
    """Return a search of one trial, which has the method's defaults and these terms."""
    search = {
        "trials": 1,
        "baselines": 0,
        "recipe": "published",
        "space": terms,
        "stopping": {"enabled": False},
    }
    own = {
        "method": method,
        "model": {"backbone": "digits"},
        "train": {"precision": precision},
        "search": search,
    }
    return Search(tasks.DIGITS[0], f"{precision}.{method}", own, seed).job(row=precision, part=f"`{method}`")


_TERMS = {"dann": {}, "cdan": {"lambda_mcc": 1.0, "lambda_self_training": 0.3}}
_BF16 = [_in_precision(x, *each, seed) for x in ("fp32", "bf16") for each in _TERMS.items() for seed in SEEDS]
_DIGITS = [Search(pair, on_ray=True).job() for pair in tasks.DIGITS]
_BY_METHOD = [
    *_method_jobs("A to W", *tasks.named("office31.amazon-webcam"), RESNET[1], _ABLATIONS),
    *_method_jobs("D to A", *tasks.named("office31.dslr-amazon"), RESNET[1], _ABLATIONS),
    *_method_jobs("USPS to MNIST", tasks.DIGITS[0], SHORT_DIGITS, {}),
]
_TRANSFER = [Job(f"l2t.{seed}", partial(_transfer, seed), {"row": seed}) for seed in SEEDS]
_STUDENTS = {f"`{method}`": method for method in ("scratch", "feature_matching", "l2t_ww")}
TABLES = [
    mean_table("office", _photos(tasks.OFFICE), "Office-31", PROBED, total=True),
    mean_table("cells", _CELLS, "Balanced accuracy", {x: f"{key}_balanced" for x, key in PROBED.items()}),
    mean_table("office_resnet", _photos(tasks.OFFICE, *RESNET), "Office-31", PROBED, total=True),
    mean_table("digits", _DIGITS, "Task", CHOICES | {"Minutes": "minutes"}),
    Table("text_and_series", _KINDS, _kind_rows),
    Table("methods", _BY_METHOD, _method_rows),
    mean_table("transfer", _TRANSFER, "Seed", _STUDENTS, total=True),
    mean_table("bf16", _BF16, "Arithmetic", {"accuracy": "pick"}),
]
