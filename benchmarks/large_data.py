"""Time and memory at ten times the data."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from harness import Bench, Job, Record, Rows, Table
from peers.turns import spread
from shiftune_models import Config, predict, train
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.splits import prepare_domains
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import open_domains

PREPARED_SIDE = 96
REPEATS = 3
RANDOM = np.random.default_rng(0)


def write_photos(folder: Path, count: int) -> Path:
    for number in range(count):
        own = folder / f"photos{count}" / str(number % 10)
        own.mkdir(parents=True, exist_ok=True)
        blotches = Image.fromarray(RANDOM.integers(0, 256, (6, 8, 3), np.uint8))
        blotches.resize((160, 120)).save(own / f"{number}.jpg")
    return own.parent


def write_table(folder: Path, count: int) -> Path:
    frame = pd.DataFrame(RANDOM.normal(size=(count, 8)).round(3)).add_prefix("sensor ")
    frame["line"] = RANDOM.choice(list("abcde"), count)
    frame["label"] = RANDOM.choice(["good", "bad"], count)
    path = folder / f"table{count}.csv"
    frame.to_csv(path, index=False)
    return path


def prepare(place: Path) -> None:
    data = DataConfig(str(place))
    opened = open_domains(data)
    choices = ModelChoices("digits", image_size=PREPARED_SIDE) if place.is_dir() else ModelChoices()
    model = choose_model(choices, opened, data)
    with tempfile.TemporaryDirectory() as store:
        prepare_domains(opened, data, model, ArrayStore(Path(store)))


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    torch.set_num_threads(1)
    started = time.monotonic()
    work(*arguments)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return time.monotonic() - started, peak * 1024 / 1e9


def measured(work: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """Return the seconds, without the imports, and the peak GB, in a process of its own."""
    os.sync()  # or the last step's writes are timed with this one
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, work, *arguments).result()


def at_two_sizes(write: Callable[..., Path], count: int, network: ModelConfig, bench: Bench) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        places = [write(folder, count), write(folder, 10 * count)]
        train(Config("source_only", DataConfig(str(places[0])), network, TrainConfig(5)), folder / "model")
        works = {
            "Prepare": prepare,
            "Predict on": partial(predict, folder / "model", output=folder / "found.csv"),
        }
        return {
            name: [[measured(work, x) for x in places] for _ in range(REPEATS)]
            for name, work in works.items()
        }


def _size_rows(records: pd.DataFrame) -> Rows:
    rows = []
    for record in records.to_dict("records"):
        for work in ("Prepare", "Predict on"):
            seconds, peaks = np.moveaxis(record[work], -1, 0)
            medians = " and ".join(f"{x:.1f}" for x in np.median(seconds, axis=0))
            rows.append({"Work": f"{work} {record['what']}", "Seconds": medians})
            rows[-1]["Ratio, and its range"] = spread(seconds[:, 1] / seconds[:, 0], 1)
            rows[-1]["GB"] = " and ".join(f"{x:.2f}" for x in peaks.max(axis=0))
    return rows


_PHOTOS = partial(at_two_sizes, write_photos, 4000, ModelConfig("digits", (3, 32, 32)))
_ROWS = partial(at_two_sizes, write_table, 100_000, ModelConfig("mlp", (1,)))
_SIZES = [
    Job("large.photos", _PHOTOS, {"what": "4,000 and 40,000 photos"}),
    Job("large.rows", _ROWS, {"what": "100,000 and 1,000,000 rows"}),
]
TABLES = [Table("large_data", _SIZES, _size_rows)]
