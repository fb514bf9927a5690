"""What a shipped model promises: catching defects, and noticing drift."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import shiftune
import task_list as tasks
from harness import Bench, Job, Record, Rows, Table, means, points
from searches import Search

DEFECT = "defective"
CATCH, LEAST = 0.9, 0.85  # the share of defects that is asked for, and one that would still do
LABELS, DRAWS = 100, 1000
SPLITS, BATCHES, SIZES = 12, 2, (50, 200, 1000, 5000)
# The source, the target that the model is adapted to, and later data.
LIVES = {
    "`gas_drift`, `electricity`": [
        ("gas_drift", "b1", "b1", "b2 b3 b4 b5 b6 b8 b9"),
        ("gas_drift", "b1", "b2", "b3 b4 b5 b6 b8 b9"),
        ("gas_drift", "b2", "b3", "b4 b5 b6 b8 b9"),
        ("electricity", "p1", "p2", "p3 p4 p5"),
    ],
    "`weather`, `adult`, `mushroom`, `bank`": [
        ("weather", "d1", "d2", "d3 d4 d5"),
        ("adult", "male", "male", "female"),
        ("adult", "non_us", "non_us", "us"),
        ("mushroom", "enlarging", "enlarging", "tapering"),
        ("mushroom", "tapering", "tapering", "enlarging"),
        ("bank", "early", "early", "late"),
    ],
}


def other_draws(model: shiftune.Predictor, found: pd.DataFrame, is_defect: np.ndarray) -> np.ndarray:
    """Return what `decide` would catch of the other cells, with this model and other random labels."""
    outputs = found[list(model.classes)].to_numpy()
    defect = model.classes.index(DEFECT)
    labels = np.where(is_defect, defect, 1 - defect)
    random = np.random.default_rng(0)
    caught = []
    for _ in range(DRAWS):
        given, rest = np.split(random.permutation(len(labels)), [LABELS])
        rule = model.task.decisions.fit(model.config.decision, outputs, (outputs[given], labels[given]))
        answers = model.task.deciding(rule).outputs.predict(outputs[rest[is_defect[rest]]])
        caught.append((answers == defect).mean())
    return np.array(caught)


def catching(search: Search, bench: Bench) -> Record:
    """Give the search the labels that it asks for, and count the other cells."""
    search.run(bench)
    name, folder = search.name, bench.folder("decisions", search.name)
    target = Path(search.pair.places(bench)["target"])
    shiftune.best(name, forget_labels=True)
    unlabelled = shiftune.evaluate(shiftune.pull(name, folder / "guess"), target).per_class[DEFECT]["recall"]
    ids = shiftune.suggest_labels(name, count=LABELS)
    given = pd.DataFrame({"id": ids, "label": [x.partition("/")[0] for x in ids]})
    given.to_csv(folder / "labels.csv", index=False)
    shiftune.best(name, labels=folder / "labels.csv")
    model = shiftune.pull(name, folder / "model")
    found = pd.read_parquet(shiftune.predict(model, target, folder / "found.parquet", probabilities=True))
    is_defect = found["id"].str.startswith(DEFECT).to_numpy(bool)
    is_rest = ~found["id"].isin(ids).to_numpy()
    is_flagged = (found["label"] == DEFECT).to_numpy(bool)
    caught = is_flagged[is_rest & is_defect]
    draws = other_draws(shiftune.Predictor.load(model), found, is_defect)
    kept = "; ".join(points(100 * (draws >= share).mean()) for share in (CATCH, LEAST))
    cells = {
        "Defects caught by `predict`": f"**{100 * caught.mean():.1f}** of {len(caught)}",
        "Sound cells that are flagged too": points(100 * is_flagged[is_rest & ~is_defect].mean()),
        "Of 1,000 other draws of labels, those that catch 90%; 85%": kept,
        "Defects caught with no labels": points(100 * unlabelled),
    }
    return {"cells": cells}


def _catching_rows(records: pd.DataFrame) -> Rows:
    table = pd.DataFrame(dict(zip(records["row"], records["cells"], strict=True)))
    return table.reset_index(names="").to_dict("records")


def quick_model(task: str, source: pd.DataFrame, target: pd.DataFrame) -> shiftune.Predictor:
    """Fit a linear model, since whether data has moved does not depend on the learner."""
    estimator = shiftune.ShiftRegressor if task == "regression" else shiftune.ShiftClassifier
    model = estimator(1, method="linear", spec={"search": {"baselines": 0}})
    return model.fit(source.drop(columns="label"), source["label"], X_target=target).model_


def false_alarms(split: int, bench: Bench) -> Record:
    """Adapt a model of each set to a random half of a target, and draw batches from the other half."""
    alarms = {}
    for name, pairs in pd.read_csv(bench.data / "pairs.csv").groupby("set", sort=False):
        pair = pairs.iloc[split % len(pairs)]
        random = np.random.default_rng(split)
        folder = bench.data / ("regression" if pair["task"] == "regression" else "tables") / name
        source, target = (pd.read_csv(folder / f"{pair[role]}.csv") for role in ("source", "target"))
        target = target.drop(columns="label").sample(frac=1, random_state=random)
        model, fresh = quick_model(pair["task"], source, target[::2]), target[1::2]
        sizes = np.repeat(SIZES, BATCHES).tolist()
        batches = (fresh.sample(size, replace=size > len(fresh), random_state=random) for size in sizes)
        alarms[name] = sum(shiftune.drift(model, batch).shifted for batch in batches)
    return {"alarms": alarms}


def _alarm_rows(records: pd.DataFrame) -> Rows:
    alarms = pd.DataFrame(records["alarms"].tolist()).sum()
    batches = len(records) * len(SIZES) * BATCHES
    return [
        {"Sets": f"All {len(alarms)}", "False alarms": f"**{alarms.sum()} of {batches * len(alarms):,}**"},
        {"Sets": f"The worst, `{alarms.idxmax()}`", "False alarms": f"{alarms.max()} of {batches}"},
    ]


def wandering(random: np.random.Generator, rows: int, correlation: float) -> pd.DataFrame:
    """Return four stationary columns of unit variance, whose neighbouring rows have this correlation."""
    noise = random.normal(size=(rows, 4)) * np.sqrt(1 - correlation**2)
    noise[0] = random.normal(size=4)
    return pd.DataFrame(lfilter([1], [1, -correlation], noise, axis=0), columns=[*"abcd"])


def rows_in_time(correlation: float, seed: int, bench: Bench) -> Record:
    random = np.random.default_rng(seed)
    source = wandering(random, 500, 0).eval("label = a > 0")
    model = quick_model("classification", source, wandering(random, 3000, correlation))
    unmoved = (wandering(random, size, correlation) for size in SIZES)
    found = {"False alarms": [shiftune.drift(model, batch).shifted for batch in unmoved]}
    for title, move in (("Sees a move of 1 standard deviation", 1), ("Of 3", 3)):
        moved = wandering(random, 1000, correlation).eval(f"a = a + {move}")
        found[title] = [shiftune.drift(model, moved).shifted]
    return {"seen": found}


def _in_time_rows(records: pd.DataFrame) -> Rows:
    return [
        {"Correlation of neighbouring rows": row}
        | {title: f"{sum(x)} of {len(x)}" for title, x in pd.DataFrame(own.tolist()).sum().items()}
        for row, own in records.groupby("row", sort=False)["seen"]
    ]


def life(table: str, source: str, target: str, later: str, bench: Bench) -> Record:
    """Adapt a model by a short search, and compare what `drift` expects of later data with the truth."""

    def read(name: str) -> tuple[pd.DataFrame, pd.Series]:
        rows = pd.read_csv(bench.data / "tables" / table / f"{name}.csv")
        return rows, rows.pop("label")

    estimator = shiftune.ShiftClassifier(8, steps=200, spec={"search": {"baselines": 2, "baseline_seeds": 1}})
    estimator.fit(*read(source), X_target=read(target)[0])
    batches = []
    for rows, labels in map(read, later.split()):
        result, truth = shiftune.drift(estimator.model_, rows), estimator.score(rows, labels)
        expected = result.estimate
        errors = {"error": expected.value - truth, "old_error": estimator.best_.estimate.value - truth}
        found = {key: 100 * abs(x) for key, x in (errors | {"width": expected.high - expected.low}).items()}
        batches.append(found | {"flagged": result.shifted, "holds": expected.low <= truth <= expected.high})
    return {"batches": batches}


def _life_rows(records: pd.DataFrame) -> Rows:
    rows = []
    for title, own in records.groupby("row", sort=False)["batches"]:
        batches = pd.DataFrame(own.sum())
        flagged, holds = (f"{batches[key].sum():.0f} of {len(batches)}" for key in ("flagged", "holds"))
        errors = means(batches, {"Mean error": "error", "That of the search's old estimate": "old_error"})
        rows.append({"Later data": title, "Flagged": flagged, **errors, "The interval holds": holds})
        rows[-1]["Its width"] = points(batches["width"].mean(), 0)
    return rows


_CATCHING = [Search(pair, "catch", {"decision": {"flag": DEFECT, "catch": CATCH}}) for pair in tasks.CELLS]
_CATCHES = [Job(x.name, partial(catching, x), {"row": x.pair.title}) for x in _CATCHING]
_IN_TIME = [
    Job(f"in_time.{correlation}.{seed}", partial(rows_in_time, correlation, seed), {"row": str(correlation)})
    for correlation, seed in product((0, 0.9, 0.99, 0.999), range(2 * SPLITS))
]
_LIVES = [Job("-".join(x[:3]), partial(life, *x), {"row": row}) for row, own in LIVES.items() for x in own]
TABLES = [
    Table("defects", _CATCHES, _catching_rows),
    Table("false_alarms", [Job(f"alarms.{n}", partial(false_alarms, n)) for n in range(SPLITS)], _alarm_rows),
    Table("drift_in_time", _IN_TIME, _in_time_rows),
    Table("drift_estimates", _LIVES, _life_rows),
]
