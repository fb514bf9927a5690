"""Default searches on text, series and regression, beside their baselines, best trials and plain models.

It goes on where it stopped. Start it twice to use 2 cores. Each run ends with the tables of all that is done.
"""

import json
import re
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from common import arguments, print_table, use_home
from in_process import search_here
from picks_record import plain_columns
from shiftune.engine.plan import make_plan
from shiftune.records import TrialRecord
from shiftune.selection.choice import Candidates
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.specs.spec import load_spec
from shiftune.system.home import data_cache
from shiftune.tracking.audit import Audit
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.series.kernels import RandomKernels
from shiftune_models.validation.scoring import scored_rows


def _people(*pairs: tuple[int, int]) -> list[tuple[str, str]]:
    return [(f"s{source}", f"s{target}") for source, target in pairs]


# The first of each kind is the one that its defaults were designed on.
PAIRS = {
    "regression/bike": [("y2011", "y2012"), ("summer", "winter"), ("winter", "summer")],
    "regression/cmapss": [("FD001", "FD002"), ("FD001", "FD003"), ("FD002", "FD004")],
    "regression/beijing_air": [("dongsi", "dingling"), ("huairou", "gucheng")],
    "series/har": _people((2, 11), (6, 23), (7, 13), (9, 18), (12, 16)),
    "series/wisdm": _people((7, 18), (20, 30), (35, 31), (17, 23), (6, 19)),
    "series/cwru": [("load0", "load3"), ("load3", "load0")],
    "text/amazon_reviews": list(permutations(("books", "dvd", "electronics", "kitchen"), 2)),
    "text/spam": [("sms", "youtube"), ("youtube", "sms")],
}


def figure(kind: str, truth: Any, predictions: Any) -> float:
    if kind == "regression":
        return root_mean_squared_error(truth, predictions)
    return 100 * (
        f1_score(truth, predictions, average="macro")
        if kind == "series"
        else accuracy_score(truth, predictions)
    )


def plain_figure(kind: str, paths: list[Path]) -> float:
    """Trained on the source alone, with scikit-learn's defaults."""
    if kind == "series":
        source, target = map(np.load, paths)
        (kernels := RandomKernels(source["x"].shape[1:])).fit(source["x"])
        x, labels, test, truth = kernels(source["x"]), source["y"], kernels(target["x"]), target["y"]
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    else:
        x, test = (pd.read_csv(path, keep_default_na=kind != "text") for path in paths)
        labels, truth = x.pop("label"), test.pop("label")
        model = make_pipeline(plain_columns(x), HistGradientBoostingRegressor(random_state=0))
    if kind == "text":
        x, test, model = x["text"], test["text"], make_pipeline(TfidfVectorizer(), LogisticRegression())
    return figure(kind, truth, model.fit(x, labels).predict(test))


def measure(kind: str, paths: list[Path]) -> dict[str, Any]:
    store, (source, target) = ArrayStore(data_cache()), map(str, paths)
    plan, _ = make_plan(load_spec({"name": "kinds", "data": {"source": source, "target": target}}), store)
    audit = Audit.prepare(target, plan, store)
    trials, _, selection, arrays = search_here(plan, audit, store)
    task, rows = audit.task, scored_rows(plan.template, plan.prepared.domains, store.open)
    found = {x.number: arrays[f"{x.number}.audited"] for x in trials if x.usable}
    figures = {number: task.unit * figure(kind, audit.labels, each) for number, each in found.items()}

    def outputs(number: int) -> TrialOutputs:
        return TrialOutputs(task, arrays[f"{number}.probabilities"], np.zeros(0), np.zeros(0))

    described = SearchData(task, [], list(map(str, rows)), len(audit.labels))
    estimate = Candidates(selection, [*map(TrialRecord.of, trials)], outputs, described).estimate(
        selection.winner, {}
    )
    truth = task.measure(outputs(selection.winner).probabilities, audit.labels[rows])
    return {
        "pick": figures[selection.winner],
        "baseline": figures[selection.baseline],
        "best": (min if kind == "regression" else max)(figures.values()),
        "plain": plain_figure(kind, paths),
        "verdict": selection.verdict,
        "estimate holds": bool(estimate.low <= truth[estimate.metric] <= estimate.high),
        "coverage": truth.get("coverage"),
        "trials": [x.to_dict() | {"figure": figures.get(x.number)} for x in trials],
    }


def show(results: dict[str, dict[str, Any]]) -> None:
    table = pd.DataFrame(results).T.drop(columns="trials").infer_objects()
    numbers = ["pick", "baseline", "best", "plain"]
    print_table(table.round(2).reset_index(names="pair").to_dict("records"))
    means = table.groupby(lambda name: name.rpartition(".")[0])[[*numbers, "estimate holds"]].mean()
    print_table(means.round(2).reset_index(names="mean of").to_dict("records"))
    if len(own := table[table.index.str.startswith("regression")]):
        ratios = own["pick"] / own["plain"]
        print(f"RMSE over the plain trees': median {ratios.median():.3f}, worst {ratios.max():.3f}.")
        covered = own["coverage"]
        print(f"The 90% intervals cover {covered.mean():.1%} on average, and {covered.min():.1%} at least.")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the pairs' names")
    options = parser.parse_args()
    use_home(options.home)
    torch.set_num_threads(1)
    (folder := options.home / "kinds").mkdir(parents=True, exist_ok=True)
    kept = {}
    for data, pair in ((data, pair) for data, pairs in PAIRS.items() for pair in pairs):
        name = f"{data.replace('/', '.')}.{'-'.join(pair)}"
        kept[name] = path = folder / f"{name}.json"
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
            if re.search(options.only, name) and not path.exists():
                paths = [next((options.data / data).glob(f"{domain}.*")) for domain in pair]
                path.write_text(json.dumps(measure(data.partition("/")[0], paths)))
                print(f"Measured {name}.", flush=True)
    show({name: json.loads(path.read_text()) for name, path in kept.items() if path.exists()})


if __name__ == "__main__":
    main()
