"""Default searches on Office-31 and on solar cells, beside a linear probe on the same frozen features.

It goes on where it stopped. Start it twice to use 2 cores. Each run ends with the tables of all that is done.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from filelock import FileLock, Timeout
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from common import arguments, print_table, use_home
from in_process import CPU, planned, search_here
from replay_tasks import OFFICE
from shiftune.engine.in_process import encoding_here
from shiftune.engine.messages import Workload
from shiftune.engine.plan import Plan
from shiftune.specs.spec import load_spec
from shiftune.system.allocator import keep_freed_memory
from shiftune.system.home import data_cache
from shiftune.tracking.audit import Audit
from shiftune_models.data.store import ArrayStore
from shiftune_models.training.features import FeatureCache

RESNET = {"model": {"backbone": "resnet50.a1_in1k", "frozen": True}}
BLOCKS = {
    "model": {"backbone": "resnet18.a1_in1k", "last_blocks": 1},
    "search": {"trials": 6, "baselines": 1, "baseline_seeds": 1},
}
TABLES: dict[str, dict[str, Any]] = {
    "office.default": {},
    "office.resnet": RESNET,
    "office.unnamed": {"model": {"class_names": False}},
    "elpv.default": {},
    "elpv.blocks": BLOCKS,
}
DOMAINS = {
    "office": {x: f"office31/{x}/images" for x in OFFICE},
    "elpv": {x: f"elpv/{x}" for x in ("mono", "poly")},
}


def probe(plan: Plan, store: ArrayStore) -> Any:
    """Its predictions: scikit-learn's logistic regression, with balanced classes."""
    encode = encoding_here(store, CPU, Workload.of(plan, None))
    domains = FeatureCache(plan.prepared, store, encode).converted(plan.template.model.as_frozen()).domains
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    model.fit(store.open(domains.source.digest), domains.source.labels)
    return model.predict(store.open(domains.target.digest))


def measure(plan: Plan, seed: int, is_balanced: bool, store: ArrayStore) -> dict[str, Any]:
    spec = plan.spec.model_copy(update={"search": plan.spec.search.model_copy(update={"seed": seed})})
    plan, audit = replace(plan, spec=spec), Audit.prepare(spec.data.target, plan, store)
    trials, _, selection, arrays = search_here(plan, audit, store)

    def figure(predictions: Any) -> float:
        return 100 * audit.task.accuracy(predictions, audit.labels, is_balanced)

    figures = {x.number: figure(arrays[f"{x.number}.audited"]) for x in trials if x.usable}
    return {
        "probe": figure(probe(plan, store)),
        "baseline": figures[selection.baseline],
        "pick": figures[selection.winner],
        "best": max(figures.values()),
        "backbone": plan.template.model.label,
        "names": plan.prepared.names is not None,
        "trials": [x.to_dict() | {"figure": figures.get(x.number)} for x in trials],
    }


def show(kept: list[Path]) -> None:
    rows = [
        dict(zip(("data", "table", "pair", "seed"), x.stem.split("."), strict=True))
        | json.loads(x.read_text())
        for x in kept
    ]
    numbers = ["probe", "baseline", "pick", "best"]
    for title, own in pd.DataFrame(rows).groupby(["data", "table"]):
        pairs = own.groupby("pair")
        table = pairs[numbers].mean().assign(lowest=pairs["pick"].min(), highest=pairs["pick"].max())
        table.loc["mean"] = table.mean()
        facts = pairs.agg(seeds=("seed", "size"), backbone=("backbone", "first"), names=("names", "first"))
        print(f"\n{' '.join(title)}\n")
        print_table(table.round(1).join(facts.astype(str)).fillna("").reset_index().to_dict("records"))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "--only", default="", help="a regular expression, for names such as office.default.dslr-amazon.0"
    )
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    keep_freed_memory()
    (folder := options.home / "photos").mkdir(parents=True, exist_ok=True)
    store = ArrayStore(data_cache())
    for table, sections in TABLES.items():
        domains = DOMAINS[data := table.partition(".")[0]]
        for pair in permutations(domains, 2):
            name, plan = f"{table}.{'-'.join(pair)}", None
            places = {
                role: str(options.data / domains[x])
                for role, x in zip(("source", "target"), pair, strict=True)
            }
            with suppress(Timeout), FileLock(folder / f"{name}.lock", timeout=0):
                for seed in range(3):
                    if (
                        re.search(options.only, (path := folder / f"{name}.{seed}.json").stem)
                        and not path.exists()
                    ):
                        plan = plan or planned(
                            load_spec({"name": "photos", "data": places} | sections), store
                        )
                        path.write_text(json.dumps(measure(plan, seed, data == "elpv", store)))
    show(sorted(folder.glob("*.json")))


if __name__ == "__main__":
    main()
