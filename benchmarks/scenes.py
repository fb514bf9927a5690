"""Default searches for masks and boxes: their picks, what five labelled pictures add, and what they cost."""

import json
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import shiftune
import task_list as tasks
from harness import Bench, Job, Record, Rows, Table, by_row, points, with_verdicts
from searches import Search, run_search
from shiftune.system.home import data_cache

SEEDS = (0, 1, 2)
_LABELLED, _GROWTH = 5, 10
_CHOICES = {"Baseline": "baseline_served", "Pick": "pick_served", "Best trial": "best_served"}


def _picks(name: str, pairs: list[tasks.Pair]) -> Table:
    jobs = [Search(pair, seed=seed).job() for seed in SEEDS for pair in pairs]
    return Table(name, jobs, partial(with_verdicts, columns=_CHOICES))


def _subset(domain: Path, names: Collection[str], folder: Path) -> Path:
    """Copy some of a domain's pictures, with their labels."""

    def others(_: str, files: list[str]) -> list[str]:
        stems = {Path(name).stem for name in names}
        return [x for x in files if Path(x).suffix in (".jpg", ".png") and Path(x).stem not in stems]

    shutil.copytree(domain, folder, ignore=others, copy_function=shutil.copyfile)
    file = folder / "annotations.json"
    if file.exists():
        coco = json.loads(file.read_text())
        coco["images"] = [x for x in coco["images"] if x["file_name"] in names]
        kept = {x["id"] for x in coco["images"]}
        coco["annotations"] = [x for x in coco["annotations"] if x["image_id"] in kept]
        file.write_text(json.dumps(coco))
    return folder


def _with_labels(search: Search, bench: Bench) -> Record:
    """Label the suggested pictures, and measure the winner on the others, before and after."""
    search.job().record(bench)
    target = Path(search.pair.places(bench)["target"])
    shiftune.best(search.name, forget_labels=True)
    asked = {Path(x).name for x in shiftune.suggest_labels(search.name, count=_LABELLED)}
    others = {x.name for x in (target / "images").iterdir()} - asked
    found: Record = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        test = _subset(target, others, folder / "others")
        before = shiftune.pull(search.name, folder / "before")
        best = shiftune.best(search.name, labels=_subset(target, asked, folder / "labelled"))
        for model in (before, shiftune.pull(search.name, folder / "after")):
            figures = shiftune.evaluate(model, test, cache=data_cache()).to_dict()
            found[model.name] = 100 * figures[best.estimate.metric]
    holds = best.estimate.low <= found["after"] / 100 <= best.estimate.high
    return found | {"verdict": best.verdict, "estimate": best.estimate.to_dict(), "holds": 100.0 * holds}


def _label_rows(records: pd.DataFrame) -> Rows:
    widths = [100 * (x["high"] - x["low"]) for x in records["estimate"]]
    columns = {
        "No labels": "before",
        "Five pictures": "after",
        "Interval holds: %": "holds",
        "Width": "width",
    }
    return by_row(records.assign(width=widths), "Pair", columns, total=True)


def _multiplied(domain: Path, folder: Path, copies: int) -> str:
    """Write so many copies of each picture and its mask. Noise keeps them from counting as repeats."""
    random = np.random.default_rng(0)
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for file in sorted((domain / "images").iterdir()):
        pixels = np.asarray(Image.open(file))
        for copy in range(copies):
            noisy = (pixels + random.integers(-2, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(folder / "images" / f"{file.stem}-{copy}.png")
            shutil.copyfile(
                domain / "masks" / f"{file.stem}.png", folder / "masks" / f"{file.stem}-{copy}.png"
            )
    return str(folder)


def _peak_gb(spec: Record) -> float:
    torch.set_num_threads(1)
    run_search(spec)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def _at_size(copies: int, bench: Bench) -> Record:
    """Search in one new process and an empty home, so that its peak is that of the whole search."""
    places = tasks.CRACKS[0].places(bench)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SHIFTUNE_HOME"] = str(Path(scratch, "home"))
        data = {x: _multiplied(Path(places[x]), Path(scratch, x), copies) for x in ("source", "target")}
        count = len([*Path(scratch).glob("*/images/*")])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak = pool.submit(_peak_gb, {"name": "sized", "data": data}).result()
    return {"row": f"{tasks.CRACKS[0].title}, {count:,} pictures, on one core", "GB": peak}


def _on_ray(pair: tasks.Pair, bench: Bench) -> Record:
    data = pair.places(bench)
    del data["audit"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SHIFTUNE_HOME"] = scratch
        found = run_search({"name": "timed", "data": data}, on_ray=True)
    return {"row": f"{pair.title}, on Ray with two cores", "minutes": found["minutes"]}


def _cost_rows(records: pd.DataFrame) -> Rows:
    return [
        {"A search, with its features": x.row, "Minutes": points(x.minutes), "Peak GB": points(x.GB, 2)}
        for x in records.itertuples()
    ]


_WITH_LABELS = [Search(pair) for pair in tasks.CRACKS + tasks.BLOOD]
_LABELS = [Job(f"labels.{x.name}", partial(_with_labels, x), {"row": x.pair.title}) for x in _WITH_LABELS]
_COSTS = [
    Job("scene_costs.ray", partial(_on_ray, tasks.MASKS[0])),
    *(Job(f"scene_costs.{copies}", partial(_at_size, copies)) for copies in (1, _GROWTH)),
]
TABLES = [
    _picks("segmentation", tasks.MASKS),
    _picks("detection", tasks.BOXES),
    Table("scene_labels", _LABELS, _label_rows),
    Table("scene_costs", _COSTS, _cost_rows),
]
