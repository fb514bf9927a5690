"""How often `drift` raises the alarm, rightly and wrongly, and how well it estimates accuracy."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import shiftune
from common import arguments, percent, print_table

HALVES = 100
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


def false_alarms(model: shiftune.Predictor, rows: pd.DataFrame) -> int:
    orders = (rows.sample(frac=1, random_state=seed) for seed in range(HALVES))
    return sum(shiftune.drift(model, x[::2], reference=x[1::2], show_progress=False).shifted for x in orders)


def main() -> None:
    data = arguments(__doc__).parse_args().data
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    found, alarms = [], {}
    for use, lives in LIVES.items():
        for table, source, target, later in lives:
            estimator = adapted(data, table, source, target)
            if table in ("gas_drift", "adult") and source == target:
                alarms[f"{table} {target}"] = false_alarms(estimator.model_, read(data, table, target)[0])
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
    print(f"\nFalse alarms, in {HALVES} random halves: {alarms}\n")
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
