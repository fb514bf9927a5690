"""The processor time to read a clean CSV. It uses only the public API, so it runs on any release."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch

from shiftune_models import Config, predict, train

SHAPES = [(2000, 8), (2000, 128), (200_000, 8)]
ROUNDS = 5


def write(path: Path, rows: int, columns: int) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(3)).add_prefix("sensor ")
    frame.assign(line=random.choice(list("abcde"), rows), label=random.choice(["good", "bad"], rows)).to_csv(
        path, index=False
    )


def seconds(work, *arguments) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    print("Rows x columns: seconds to train for one step, and to predict")
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns in SHAPES:
            write(table := Path(folder, "table.csv"), rows, columns)
            sections = {"data": {"source": str(table), "target": str(table)}, "train": {"steps": 1}}
            config = Config.from_dict(
                {"version": 1, "method": "dann", "model": {"backbone": "mlp", "input_shape": [1]}} | sections
            )
            model, output = train(config), Path(folder, "predictions.csv")
            times = [(seconds(train, config), seconds(predict, model, table, output)) for _ in range(ROUNDS)]
            print(f"{rows:,} x {columns}:", *(f"{median(each):.2f}" for each in zip(*times, strict=True)))


if __name__ == "__main__":
    main()
