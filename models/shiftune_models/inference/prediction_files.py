"""`predict`: a CSV of labels, written as the data is read."""

import os
from pathlib import Path
from typing import Any

from shiftune_models.errors import InputError
from shiftune_models.inference.predictor import Predictor, as_predictor
from shiftune_models.io.files import PathLike, check_output_file, staged
from shiftune_models.io.text import prediction_rows, write_rows


def predict(
    model: Predictor | PathLike,
    data: Any,
    output: PathLike,
    *,
    device: str | None = None,
    allow_factory: str | None = None,
    skip_corrupt: bool = False,
) -> Path:
    """Write the `id`, `label` and `confidence` of each sample, in input order, to the CSV file `output`."""
    path = Path(output)
    check_output_file(path, "predictions.csv")
    if path.suffix.lower() not in (".csv", ".txt", ""):
        raise InputError(f"Predictions are CSV. Name a file such as {path.with_suffix('.csv')}.")
    if isinstance(data, str | os.PathLike) and Path(os.path.expanduser(data)).resolve() == path.resolve():
        raise InputError(f"{path} is the input, which the predictions would replace. Name another file.")
    predictor = as_predictor(model, device, allow_factory)
    # A file's name need not be UTF-8.
    with staged(path) as scratch, scratch.open("w", -1, "utf-8", "backslashreplace", "") as stream:
        for number, (ids, found) in enumerate(predictor.stream(data, skip_corrupt=skip_corrupt)):
            header, *rows = prediction_rows(ids, predictor.task.columns(found))
            write_rows(stream, rows if number else [header, *rows])
    return path
