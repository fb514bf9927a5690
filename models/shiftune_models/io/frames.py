"""Parquet and JSON Lines files, which name their own columns, a page at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import compute

from shiftune_models.errors import InputError
from shiftune_models.io.grids import PAGE_ROWS
from shiftune_models.io.text_files import MAX_ROW_CHARACTERS, text_lines, too_long

PARQUET = (".parquet", ".pq")
_LARGE_CHUNK = 2**27  # bytes of one column of a Parquet file


def parquet_parts(folder: Path) -> list[str]:
    """Return the Parquet files of a folder in order, or none if it holds other files too."""
    parts = []
    for file in filter(Path.is_file, folder.rglob("[!._]*")):
        if file.suffix.lower() not in PARQUET:
            return []
        parts.append(str(file))
    return sorted(parts, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def parquet_frames(path: Path) -> Iterator[pd.DataFrame]:
    from pyarrow import dataset, parquet

    if path.is_dir():  # its folders' names may be columns, as in site=north
        parts = dataset.dataset(parquet_parts(path), partitioning="hive", partition_base_dir=str(path))
        for part in parts.files:
            _check_chunks(Path(part), parquet.read_metadata(part))
        for batch in parts.to_batches(batch_size=PAGE_ROWS, use_threads=False):
            yield _to_frame(path, batch)
        return
    with parquet.ParquetFile(path) as file:
        _check_chunks(path, file.metadata)
        indices = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        start = 0
        for batch in file.iter_batches(PAGE_ROWS):
            frame = _to_frame(path, batch)
            for kept in (x for x in indices if isinstance(x, dict)):  # a range is stored as its ends alone
                numbers = range(kept["start"], kept["stop"], kept["step"])[start : start + len(frame)]
                frame.index = pd.Index(numbers, name=kept["name"])
            yield frame
            start += len(frame)


def _check_chunks(path: Path, metadata: Any) -> None:
    """Refuse a huge cell while it is still packed. Only the size of each column's chunks is stored."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            size = chunk.total_uncompressed_size
            if chunk.physical_type != "BYTE_ARRAY" or size <= _LARGE_CHUNK:
                continue
            # Only a long run of one pattern packs so well. Snappy packs nothing over 22-fold.
            is_run = size > chunk.total_compressed_size * (20 if chunk.compression == "SNAPPY" else 200)
            if is_run or size > 4 * MAX_ROW_CHARACTERS * chunk.num_values:
                raise too_long(f"{path}, column {chunk.path_in_schema!r}")


def _to_frame(path: Path, batch: Any) -> pd.DataFrame:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        is_text = column.type in (pa.string(), pa.large_string())
        if is_text and (compute.max(compute.utf8_length(column)).as_py() or 0) > MAX_ROW_CHARACTERS:
            raise too_long(f"{path}, column {name!r}")
    # pandas records a column of Arrow's lists under a name that it cannot read back.
    recorded = batch.schema.pandas_metadata
    for described in recorded["columns"] if recorded else ():
        if "<" in described["numpy_type"]:
            described["numpy_type"] = "object"
    return batch.replace_schema_metadata(recorded and {"pandas": json.dumps(recorded)}).to_pandas()


def holds_arrow_nests(kind: Any) -> bool:
    """Return whether a column of this type has Arrow's lists or records."""
    return isinstance(kind, pd.ArrowDtype) and pa.types.is_nested(kind.pyarrow_dtype)


def as_objects(cells: pd.Series) -> pd.Series:
    """Return such a column as it is read from Parquet."""
    return pa.array(cells).to_pandas().set_axis(cells.index)


def json_frames(path: Path) -> Iterator[pd.DataFrame]:
    """Yield the file's objects as rows. A key that a line lacks is an empty cell."""
    records = (_record(path, *numbered) for numbered in enumerate(text_lines(path), 1) if numbered[1].strip())
    names: dict[str, None] = {}
    for page in iter(lambda: list(islice(records, PAGE_ROWS)), []):
        names |= dict.fromkeys(chain.from_iterable(page))
        yield pd.DataFrame(page, columns=list(names), dtype=object).infer_objects()


def _record(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        return {**json.loads(line, strict=False)}
    except (ValueError, TypeError):
        problem = f"{line.strip()!r:.60} is not a JSON object"
        raise InputError(f"{path}, line {number}: {problem}. Give one a line.") from None
