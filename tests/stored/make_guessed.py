"""Makes an archive of searches whose data later releases read in another way, or could.

Run it with the release's code: `PYTHONPATH=tests python tests/stored/make_guessed.py ARCHIVE`.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import shiftune
import toys
from homes import search_here
from stored.make import archiving

ROWS = 120


def table(seed):
    return toys.readings(ROWS, seed, shifted=bool(seed))


def amounts(seed):
    x, y = toys.amounts(ROWS, seed, shifted=bool(seed))
    return pd.DataFrame(x - 4 * bool(seed) * np.eye(4)[0], columns=[*"abcd"]).assign(label=y).round(3)


def long_table(seed, step):
    x, y = toys.waves(24, seed, shifted=bool(seed))
    rows = pd.DataFrame(x.transpose(0, 2, 1).reshape(-1, 3), columns=[*"xyz"]).round(3)
    return rows.assign(label=np.repeat(y, 48), time=np.arange(len(rows)) * step)


def two_clocks(seed):
    hours = pd.date_range("2024-01-01", periods=ROWS, freq="5h")
    return table(seed).assign(Date=hours.strftime("%Y-%m-%d"), Time=hours.strftime("%H:%M"))


def reviews(seed):
    return toys.reviews(ROWS, seed, shifted=bool(seed))


WORDS = {"method": "tfidf", "model": {"backbone": "tfidf"}}
# For each search: its table by seed, and the keys of its spec.
CASES = {
    "clean": (table, {}),
    "codes": (lambda seed: table(seed).fillna(-9999), {}),
    "roles": (
        lambda seed: table(seed).assign(patient=np.arange(ROWS) // 6 + 100 * seed, sample_weight=1.5),
        {},
    ),
    "doses": (lambda seed: table(seed).assign(dose=25 * np.arange(ROWS)), {}),
    "clocks": (two_clocks, {}),
    "floor": (amounts, {}),
    "counts": (reviews, WORDS),
    "titles": (lambda seed: reviews(seed).assign(title=reviews(seed + 5)["review"].str[:18]), WORDS),
    "series": (lambda seed: long_table(seed, 0.01), {"data": {"window": 24}}),
    "rates": (lambda seed: long_table(seed, 0.02 if seed else 0.01), {"data": {"window": 24}}),
    "milliseconds": (lambda seed: long_table(seed, 10), {"data": {"window": 24}}),
}


def main():
    with archiving(Path(sys.argv[1])):
        answers = {}
        for name, (make, keys) in CASES.items():
            Path(name).mkdir()
            make(0).to_csv(f"{name}/old.csv", index=False)
            make(1).drop(columns="label").to_csv(f"{name}/new.csv", index=False)
            spec = {"name": name, "method": "linear", "search": {"trials": 1, "baselines": 0}} | keys
            spec["data"] = {"source": "old.csv", "target": "new.csv"} | keys.get("data", {})
            Path(name, "spec.yaml").write_text(yaml.safe_dump(spec))
            search_here(f"{name}/spec.yaml").config.save(f"{name}/best.yaml")
            model = shiftune.Predictor.load(shiftune.pull(name, f"{name}/model"))
            answers[name] = model.probabilities(f"{name}/new.csv").round(6).tolist()
            Path("home/searches", name, "driver.json").unlink(missing_ok=True)  # names this machine
        shutil.rmtree("home/data")  # a cache
        Path("answers.json").write_text(json.dumps({"folder": str(Path.cwd()), "probabilities": answers}))


if __name__ == "__main__":
    main()
