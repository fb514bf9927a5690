"""Five batches of gas sensors as five sources, against the same rows poured into one file."""

import json
from contextlib import suppress
from itertools import product

import pandas as pd
import torch
from filelock import FileLock, Timeout

from common import arguments, print_table, use_home
from in_process import planned, search_here
from shiftune.specs.spec import load_spec
from shiftune.system.allocator import keep_freed_memory
from shiftune.system.home import data_cache
from shiftune.tracking.audit import Audit
from shiftune_models.data.store import ArrayStore

SOURCES, TARGETS = ("b1", "b2", "b3", "b4", "b5"), ("b6", "b8", "b9")


def measure(source: str | list[str], target: str, seed: int, is_searched: bool) -> dict[str, float]:
    spec = {"name": "sources", "data": {"source": source, "target": target}, "search": {"seed": seed}}
    spec["search"]["space"] = {"sources": {"choices": ["pooled", "equal", "nearest"]}} if is_searched else {}
    plan = planned(load_spec(spec), store := ArrayStore(data_cache()))
    audit = Audit.prepare(target, plan, store)
    trials, _, selection, arrays = search_here(plan, audit, store)
    figures = {x.number: 100 * audit.accuracy(arrays[f"{x.number}.audited"]) for x in trials if x.usable}
    return {
        "pick": figures[selection.winner],
        "baseline": figures[selection.baseline],
        "best": max(figures.values()),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    keep_freed_memory()
    (folder := options.home / "sources").mkdir(parents=True, exist_ok=True)
    places = {name: str(options.data / "tables/gas_drift" / f"{name}.csv") for name in SOURCES + TARGETS}
    forms = {"apart": [places[name] for name in SOURCES], "poured": str(folder / "poured.csv")}
    pd.concat(pd.read_csv(place, dtype=str) for place in forms["apart"]).to_csv(forms["poured"], index=False)
    forms["searched"], rows = forms["apart"], []
    for seed, target, form in product(range(options.seeds), TARGETS, forms):
        path = folder / f"{target}.{form}.{seed}.json"
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
            if not path.exists():
                path.write_text(json.dumps(measure(forms[form], places[target], seed, form == "searched")))
            rows.append({"target": target, "form": form} | json.loads(path.read_text()))
    table = pd.DataFrame(rows).groupby(["target", "form"])
    table = table.mean().assign(lowest=table["pick"].min(), highest=table["pick"].max())
    print_table(table.round(1).reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
