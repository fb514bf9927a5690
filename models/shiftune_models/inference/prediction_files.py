"""`predict`: predictions in their task's own form, written as the data is read."""

import csv
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.inference.predictor import Predictor, as_predictor
from shiftune_models.io.csv_output import is_predictions, prediction_rows, write_rows
from shiftune_models.io.files import PathLike, check_output_file, staged
from shiftune_models.tasks.parts import Answers, Numbering

_WRITTEN_NUMBER = r"-?(\d+\.\d{7,}|inf)|nan"
_CHECKED_ROWS = 10_000


def predict(
    model: Predictor | PathLike,
    data: Any,
    output: PathLike,
    *,
    probabilities: bool = False,
    device: str | None = None,
    allow_factory: str | None = None,
    skip_corrupt: bool = False,
    cache: PathLike | None = None,
    show_progress: bool = False,
) -> Path:
    """Write a prediction for each sample, in input order.

    A CSV or Parquet file gets `id`, `label` and `confidence`, or a regression's `value`, `low` and `high`.
    `probabilities` adds a column for each class. Masks go to a folder, and boxes to COCO results in JSON.
    The folder `cache` keeps a frozen backbone's features, so that no sample is encoded twice.

    >>> predict("model", "new.csv", "predictions.parquet", probabilities=True).name
    'predictions.parquet'
    """
    path = Path(output)
    if isinstance(data, str | os.PathLike) and Path(os.path.expanduser(data)).resolve() == path.resolve():
        raise InputError(f"{path} is the input, which the predictions would replace. Name another file.")
    predictor = as_predictor(model, device, allow_factory, cache, show_progress)
    writer = predictor.task.outputs.writer
    if writer and probabilities:
        raise InputError(
            f"A model for {predictor.task.name} writes no table, so it has no probabilities to add."
        )
    writer = writer or _Table(predictor.column_maker(probabilities))
    writer.check(path)
    pages: list[Numbering] = []
    chunks = predictor.read(data, skip_corrupt, lambda page: pages.append(page.numbering()))
    with staged(path) as scratch:
        first = list(islice(chunks, 1))  # That opens the input.
        answers = ((chunk.ids, chunk.outputs) for chunk in chain(first, chunks))
        writer.write(scratch, answers, pages[0])
        writer.check(path)  # Predicting may have taken hours.
    return path


@dataclass(frozen=True)
class _Table:
    """The writer of every task that has none of its own."""

    columns: Callable[[Array], dict[str, Array]]
    example = "predictions.csv"

    def check(self, path: Path) -> None:
        if not path.is_dir() and path.suffix.lower() not in (".csv", ".txt", "", ".parquet"):
            raise InputError(
                f"Predictions are CSV or Parquet. Name a file such as {path.with_suffix('.csv')}."
            )
        check_output_file(path, self.example, _holds_predictions)

    def write(self, path: Path, answers: Answers, numbering: Numbering) -> None:
        write = _write_parquet if path.suffix.lower() == ".parquet" else _write_csv
        write(path, ((ids, self.columns(outputs)) for ids, outputs in answers))


def _holds_predictions(path: Path) -> bool:
    """Return whether `predict` wrote this file.

    A table with the same columns may be the user's own, or saved by a spreadsheet, as its numbers show.
    """
    if path.suffix.lower() == ".parquet":
        return _is_own_parquet(path)
    try:
        with path.open(encoding="utf-8", newline="") as stream:
            header, *rows = islice(csv.reader(stream), _CHECKED_ROWS)
    except (ValueError, csv.Error):
        return False
    numbers = (cell for row in rows for cell in row[1 + ("confidence" in header) :])
    return is_predictions(header) and all(re.fullmatch(_WRITTEN_NUMBER, cell) for cell in numbers)


def _is_own_parquet(path: Path) -> bool:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        schema = parquet.read_schema(path)
    except (pa.ArrowException, OSError):
        return False
    if schema.metadata or not is_predictions(schema.names):  # pandas and Spark leave their mark there
        return False
    numbers = schema.types[1 + ("confidence" in schema.names) :]
    return pa.types.is_string(schema.types[0]) and all(map(pa.types.is_floating, numbers))


Tables = Iterator[tuple[Sequence[str], dict[str, Array]]]


def _write_csv(path: Path, answers: Tables) -> None:
    with path.open("w", -1, "utf-8", "backslashreplace", "") as stream:  # a file's name need not be UTF-8
        for number, (ids, columns) in enumerate(answers):
            header, *rows = prediction_rows(ids, columns)
            write_rows(stream, rows if number else [header, *rows])


def _write_parquet(path: Path, answers: Tables) -> None:
    """Write ids and labels exactly as they are, since no spreadsheet opens Parquet."""
    import pyarrow as pa
    from pyarrow import parquet

    tables = (
        pa.table({"id": [x.encode(errors="backslashreplace").decode() for x in ids], **columns})
        for ids, columns in answers
    )
    with parquet.ParquetWriter(path, (first := next(tables)).schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
