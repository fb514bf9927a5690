"""Time and memory at ten times the data, and how quickly input past a limit is refused."""

import argparse
import multiprocessing
import os
import resource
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

from common import print_table
from shiftune.specs.spec import load_spec
from shiftune_models import Config, InputError, predict, train
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.splits import prepare_domains
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.opening import open_domains
from shiftune_models.training.resolution import choose_model

PREPARED_SIDE, MEMORY_CAP, REPEATS = 96, 2 * 10**9, 3
RANDOM = np.random.default_rng(0)


def write_photos(folder: Path, count: int) -> Path:
    for number in range(count):
        (own := folder / f"photos{count}" / str(number % 10)).mkdir(parents=True, exist_ok=True)
        blotches = Image.fromarray(RANDOM.integers(0, 256, (6, 8, 3), np.uint8))
        blotches.resize((160, 120)).save(own / f"{number}.jpg")
    return own.parent


def write_table(folder: Path, count: int) -> Path:
    frame = pd.DataFrame(RANDOM.normal(size=(count, 8)).round(3)).add_prefix("sensor ")
    frame = frame.assign(
        line=RANDOM.choice(list("abcde"), count), label=RANDOM.choice(["good", "bad"], count)
    )
    frame.to_csv(path := folder / f"table{count}.csv", index=False)
    return path


def prepare(place: Path) -> None:
    opened = open_domains(data := DataConfig(str(place)))
    model = choose_model(
        ModelChoices("digits", image_size=PREPARED_SIDE) if place.is_dir() else ModelChoices(), opened, data
    )
    with tempfile.TemporaryDirectory() as store:
        prepare_domains(opened, data, model, ArrayStore(Path(store)))


def refuse(place: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    try:
        (load_spec if place.suffix == ".yaml" else prepare)(place)
    except InputError as error:
        if "limit" not in str(error):
            raise
    else:
        raise AssertionError(f"{place} was not refused.")


def past_the_limits(folder: Path) -> dict[str, Path]:
    texts = {
        "A table of 100,000 columns.csv": ",".join(f"c{n}" for n in range(100_000)) + "\n",
        "A table of 20,000 classes.csv": "x,label\n" + "".join(f"{n},c{n}\n" for n in range(20_000)),
        "A spec of 50 MB.yaml": "# filler\n" * 5_600_000,
        "A spec nested 100,000 deep.yaml": "[" * 100_000,
        "A spec whose aliases make 10^20 values.yaml": "a0: &a0 x\n"
        + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(20)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    Image.new("1", (30_000, 30_000)).save(folder / "An image of 900 million pixels.png")
    return {path.stem: path for path in sorted(folder.glob("A*"))}


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    torch.set_num_threads(1)
    started = time.monotonic()
    work(*arguments)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return time.monotonic() - started, peak * 1024 / 1e9


def measured(work: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """Seconds, without the imports, and peak GB, in a process of its own."""
    os.sync()  # or the last step's writes are timed with this one
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, work, *arguments).result()


def compare(work: Callable[[Path], Any], places: list[Path]) -> dict[str, str]:
    runs = np.array([[measured(work, place) for place in places] for _ in range(REPEATS)])
    seconds, peaks = runs[..., 0], runs[..., 1]
    ratios = seconds[:, 1] / seconds[:, 0]
    return {
        "Seconds": "{:.1f} and {:.1f}".format(*np.median(seconds, axis=0)),
        "Ratio": f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})",
        "Peak GB": "{:.2f} and {:.2f}".format(*peaks.max(axis=0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["photos", "rows"])
    only, rows = parser.parse_args().only, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for kind, write, count, network in (
            ("photos", write_photos, 4000, ModelConfig("digits", (3, 32, 32))),
            ("rows", write_table, 100_000, ModelConfig("mlp", (1,))),
        ):
            if only not in (None, kind):
                continue
            places, model = [write(folder, count), write(folder, 10 * count)], folder / kind
            train(Config("source_only", DataConfig(str(places[0])), network, TrainConfig(5)), model)
            for name, work in (
                ("Prepare", prepare),
                ("Predict", partial(predict, model, output=folder / "predictions.csv")),
            ):
                rows.append({"Work": f"{name} {count:,} and {10 * count:,} {kind}"} | compare(work, places))
        print_table(rows)
        refusals = {name: measured(refuse, place)[0] for name, place in past_the_limits(folder).items()}
        print_table([{"Refused": name, "Seconds": f"{seconds:.2f}"} for name, seconds in refusals.items()])


if __name__ == "__main__":
    main()
