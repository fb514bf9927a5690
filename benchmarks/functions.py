"""Default searches of three training functions, and the first of them beside the stock stack."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from harness import Bench, Job, Record, Rows, Table, by_row, points
from searches import run_search

LOOPS = Path(__file__).parent / "loops"
SEEDS = range(3)
DROPOUT, WIDTH = {"choices": [0.0, 0.3]}, {"choices": [64, 256]}


def rates(low: float, high: float) -> Record:
    return {"low": low, "high": high, "log": True}


def write_digits(data: Path, folder: Path) -> str:
    for role, name in (("source", "usps_train"), ("target", "mnist_train"), ("audit", "mnist_test")):
        with np.load(data / "digits" / f"{name}.npz") as stored:
            images, labels = stored["x"][:10_000], stored["y"][:10_000]
        small = np.stack([Image.fromarray(x).resize((16, 16), Image.Resampling.BILINEAR) for x in images])
        save(folder, role, small[:, None] / np.float32(255), labels)
    return "audit.npz"


def write_gases(data: Path, folder: Path) -> str:
    for role, name in (("source", "b1"), ("target", "b6"), ("audit", "b6")):
        table = pd.read_csv(data / "tables" / "gas_drift" / f"{name}.csv")
        labels = table.pop("label").to_numpy() - 1
        save(folder, role, table.to_numpy(np.float32), labels)
    return "audit.npz"


def write_spam(data: Path, folder: Path) -> str:
    sms, comments = (pd.read_csv(data / "text" / "spam" / f"{name}.csv") for name in ("sms", "youtube"))
    for role, table in (("source", sms), ("target", comments[["text"]]), ("audit", comments)):
        table.to_csv(folder / f"{role}.csv", index=False)
    return "audit.csv"


def save(folder: Path, role: str, inputs: np.ndarray, labels: np.ndarray) -> None:
    np.savez(folder / f"{role}.npz", x=inputs, **({} if role == "target" else {"y": labels}))


CASES = {
    "digits": ("A CNN, USPS to MNIST", write_digits, {"lr": rates(1e-3, 1e-2), "dropout": DROPOUT}),
    "gases": ("An MLP, `gas_drift` b1 to b6", write_gases, {"lr": rates(1e-3, 1e-2), "width": WIDTH}),
    "spam": ("MiniLM, SMS to YouTube", write_spam, {"lr": rates(5e-5, 3e-4)}),
}


def prepared_spec(loop: str, seed: int, bench: Bench) -> Record:
    """Write the loop's data, tell it where that is, and return the spec of its default search."""
    _, write, space = CASES[loop]
    folder = bench.folder("loops", f"{loop}-{seed}")
    audit = folder / write(bench.data, folder)
    os.environ["LOOP_DATA"] = str(folder)
    os.environ["PYTHONPATH"] = str(LOOPS.parent)
    return {
        "name": f"function-{loop}-{seed}",
        "function": f"loops.{loop}:train",
        "data": {"audit": str(audit)},
        "search": {"seed": seed, "space": space},
    }


def search_loop(loop: str, seed: int, bench: Bench) -> Record:
    return run_search(prepared_spec(loop, seed, bench))


def race(bench: Bench) -> Record:
    """Time both stacks as commands, one after the other, each with as many trials and from an empty home."""
    import shiftune

    spec = prepared_spec("digits", 0, bench)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SHIFTUNE_HOME"] = scratch
        path, output = Path(scratch, "spec.yaml"), Path(scratch, "stock.json")
        path.write_text(yaml.safe_dump(spec))
        ours = timed("shiftune", "search", path)
        trials = len(shiftune.trials(spec["name"]))
        pick = shiftune.best(spec["name"]).trial.audit_accuracy
        timed("loops.stock", path, output, "--trials", trials, "--started", time.time())
        stock = json.loads(output.read_text())
    return {"trials": trials, "seconds": ours, "pick": 100 * pick, "stock": stock}


def timed(module: str, *arguments: object) -> float:
    started = time.time()
    subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)], check=True, cwd=os.environ["SHIFTUNE_HOME"]
    )
    return time.time() - started


def report_picks(records: pd.DataFrame) -> Rows:
    columns = {"Unadapted": "baseline", "Pick": "pick", "Best trial": "best", "CPU seconds": "cpu_seconds"}
    verdicts = records.groupby("row", sort=False)["verdict"].agg(lambda own: ", ".join(f"`{x}`" for x in own))
    return [row | {"Verdicts": verdicts[row["Loop"]]} for row in by_row(records, "Loop", columns)]


def report_race(records: pd.DataFrame) -> Rows:
    found = records.iloc[0]
    stacks = {"shiftune": found, "Tune, OptunaSearch, ASHA and MLflow's callback": found["stock"]}
    return [
        {
            "Stack": name,
            "Trials": str(found["trials"]),
            "Seconds": points(own["seconds"], 0),
            "Pick": points(own["pick"]),
        }
        for name, own in stacks.items()
    ]


PICKS = [
    Job(f"functions.{loop}.{seed}", partial(search_loop, loop, seed), {"row": title})
    for loop, (title, *_) in CASES.items()
    for seed in SEEDS
]
TABLES = [
    Table("functions", PICKS[: -len(SEEDS)], report_picks),
    Table("function_minilm", PICKS[-len(SEEDS) :], report_picks),
    Table("function_speed", [Job("function_speed", race)], report_race),
]
