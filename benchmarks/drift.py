"""How often `drift` raises the alarm, rightly and wrongly, and how well it estimates accuracy."""

import logging
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter

import shiftune
from common import arguments, percent, print_table

SPLITS, BATCHES, SIZES = 12, 2, (50, 200, 1000, 5000)
# The source, the target that the model is adapted to, and later data.
LIVES = {
    "design": [
        ("gas_drift", "b1", "b1", "b2 b3 b4 b5 b6 b8 b9"),
        ("gas_drift", "b1", "b2", "b3 b4 b5 b6 b8 b9"),
        ("gas_drift", "b2", "b3", "b4 b5 b6 b8 b9"),
        ("electricity", "p1", "p2", "p3 p4 p5"),
    ],
    "held out": [
        ("weather", "d1", "d2", "d3 d4 d5"),
        ("adult", "male", "male", "female"),
        ("adult", "non_us", "non_us", "us"),
        ("mushroom", "enlarging", "enlarging", "tapering"),
        ("mushroom", "tapering", "tapering", "enlarging"),
        ("bank", "early", "early", "late"),
    ],
}


def read(data: Path, table: str, name: str) -> tuple[pd.DataFrame, pd.Series]:
    rows = pd.read_csv(data / "tables" / table / f"{name}.csv")
    return rows, rows.pop("label")


def adapted(data: Path, table: str, source: str, target: str) -> shiftune.ShiftClassifier:
    estimator = shiftune.ShiftClassifier(8, steps=200, spec={"search": {"baselines": 2, "baseline_seeds": 1}})
    return estimator.fit(*read(data, table, source), X_target=read(data, table, target)[0])


def quick_model(task: str, source: pd.DataFrame, target: pd.DataFrame) -> shiftune.Predictor:
    """Whether data has moved does not depend on the learner."""
    estimator = shiftune.ShiftRegressor if task == "regression" else shiftune.ShiftClassifier
    model = estimator(1, method="linear", spec={"search": {"baselines": 0}})
    return model.fit(source.drop(columns="label"), source["label"], X_target=target).model_


def false_alarms(data: Path, pairs: pd.DataFrame) -> dict[str, int]:
    """Each model is adapted to a random half of a target, and batches are drawn from the other half."""
    alarms = dict.fromkeys(map(str, SIZES), 0)
    for split in range(SPLITS):
        pair, random = pairs.iloc[split % len(pairs)], np.random.default_rng(split)
        folder = data / ("regression" if pair["task"] == "regression" else "tables") / pair["set"]
        source, target = (pd.read_csv(folder / f"{pair[role]}.csv") for role in ("source", "target"))
        target = target.drop(columns="label").sample(frac=1, random_state=random)
        model, fresh = quick_model(pair["task"], source, target[::2]), target[1::2]
        for size, _ in product(SIZES, range(BATCHES)):
            batch = fresh.sample(size, replace=size > len(fresh), random_state=random)
            alarms[str(size)] += shiftune.drift(model, batch).shifted
    return alarms


def wandering(random: np.random.Generator, rows: int, correlation: float) -> pd.DataFrame:
    """Four stationary columns of unit variance, whose neighbouring rows have this correlation."""
    noise = random.normal(size=(rows, 4)) * np.sqrt(1 - correlation**2)
    noise[0] = random.normal(size=4)
    return pd.DataFrame(lfilter([1], [1, -correlation], noise, axis=0), columns=[*"abcd"])


def rows_in_time(correlation: float) -> dict[str, object]:
    found = {"false": list[bool](), "1": list[bool](), "3": list[bool]()}
    for seed in range(2 * SPLITS):
        random = np.random.default_rng(seed)
        source = wandering(random, 500, 0).eval("label = a > 0")
        model = quick_model("classification", source, wandering(random, 3000, correlation))
        for size in SIZES:
            found["false"].append(shiftune.drift(model, wandering(random, size, correlation)).shifted)
        for move in ("1", "3"):
            batch = wandering(random, 1000, correlation).eval(f"a = a + {move}")
            found[move].append(shiftune.drift(model, batch).shifted)
    names = "False alarms", "Sees a move of 1 deviation", "… of 3"
    counts = (f"{sum(own)} of {len(own)}" for own in found.values())
    return {"Correlation of neighbours": correlation, **dict(zip(names, counts, strict=True))}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("part", choices=["alarms", "time", "estimates"])
    given = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    if given.part == "alarms":
        print(f"False alarms in {SPLITS * BATCHES} batches of each size")
        sets = pd.read_csv(given.data / "pairs.csv").groupby("set", sort=False)
        print_table([{"Set": name, **false_alarms(given.data, pairs)} for name, pairs in sets])
    elif given.part == "time":
        print_table([rows_in_time(correlation) for correlation in (0, 0.9, 0.99, 0.999)])
    else:
        estimates(given.data)


def estimates(data: Path) -> None:
    found = []
    for use, lives in LIVES.items():
        for table, source, target, later in lives:
            estimator = adapted(data, table, source, target)
            for name in later.split():
                rows, labels = read(data, table, name)
                result, truth = shiftune.drift(estimator.model_, rows), estimator.score(rows, labels)
                found.append(
                    {"use": use, "life": f"{table} {source} to {target}", "later": name, "true": truth}
                )
                found[-1] |= {"shifted": result.shifted, "before": estimator.best_.estimate.value}
                found[-1] |= {key: getattr(result.estimate, key) for key in ("value", "low", "high")}
    table = pd.DataFrame(found)
    print_table(table.round(3).to_dict("records"))
    print_table(
        [
            {
                "Data": use,
                "Batches": len(own),
                "Flagged": own["shifted"].sum(),
                "Mean error": percent(np.abs(own["value"] - own["true"]).mean()),
                "… of the old estimate": percent(np.abs(own["before"] - own["true"]).mean()),
                "The interval holds": own["true"].between(own["low"], own["high"]).sum(),
                "Its width": percent((own["high"] - own["low"]).mean()),
            }
            for use, own in table.groupby("use")
        ]
    )


if __name__ == "__main__":
    main()
