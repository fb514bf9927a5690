"""Files of rows and named columns: CSV, TSV, Excel and Parquet. Cells stay as they were typed."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from shiftune_models.errors import InputError, first_words, listed
from shiftune_models.io.text import plain

_EXCEL, _PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
SHEET_SUFFIXES = (".csv", ".tsv", *_EXCEL, *_PARQUET)
MAX_COLUMNS = 4000
_PAGE_ROWS = 20_000
_LONGEST_HEADER, _SNIFFED = 1_000_000, 2000
_SEPARATORS = "\t;,|"  # a comma within a name is likelier than a semicolon
_TITLE_CURE = "The first row must name the columns: remove any title above it."


def _typed(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():  # a gap turns a column of whole numbers into floats
        return str(int(cell))
    return str(cell).strip()


def as_text(cells: pd.Series) -> pd.Series:
    """A missing cell is empty."""
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("").str.strip()
    return cells.astype(object).map(_typed).where(cells.notna(), "").astype("string")


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # indexed by the row numbers that messages give
    start: int = 0  # how many rows of data come before these

    def find(self, name: str | None) -> str | None:
        """The column's name as this file spells it."""
        if name is None or name in self.cells:
            return name
        return next((own for own in self.cells if plain(own) == plain(name)), None)

    def column(self, name: str, cure: str = "Add it, or correct its name.") -> pd.Series:
        if (own := self.find(name)) is None:
            known = f"Its columns are {listed(list(self.cells))}."
            raise InputError(f"{self.path} has no column {name!r}. {cure} {known} {_TITLE_CURE}")
        return self.cells[own]

    def filled(self, name: str, problem: str) -> pd.Series:
        text = as_text(self.column(name))
        self.refuse(text, text == "", problem)
        return text

    def refuse(self, cells: pd.Series, wrong: Any, problem: str) -> None:
        """If any of a column's cells is `wrong`, name the first."""
        if wrong.any():
            first = as_text(cells[wrong].head(1))
            shown = f"{first.iloc[0]!r:.80}" if first.iloc[0] else "an empty cell"
            raise InputError(f"{self.path}, row {first.index[0]}, column {cells.name!r}: {shown} {problem}")


def frame_sheet(frame: pd.DataFrame, path: Path, start: int = 0) -> Sheet:
    """Of a table that knows its own header. Rows count from 1."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    names = [str(name).strip() for name in frame.columns]
    _check_names(path, names)
    rows = range(start + 1, start + 1 + len(frame))
    return Sheet(path, frame.set_axis(names, axis=1).set_axis(rows), start)


def is_sheet(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in SHEET_SUFFIXES


def read_pages(path: Path, names: Sequence[str] = ()) -> Iterator[Sheet]:
    """A file's rows, some thousands at a time. Given `names`, the header is the line that has them."""
    is_parquet, count = path.suffix.lower() in _PARQUET, 0
    try:
        for page in _parquet_pages(path) if is_parquet else _under_header(path, names):
            count += len(page.cells)
            if len(page.cells):
                yield page
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except Exception as error:  # each format's library raises its own
        raise InputError(f"Cannot read {path}: {first_words(error)}. Save it again, or as CSV.") from error
    if not count:
        raise InputError(f"{path} has no rows. Give a header, and a row for each sample.")


def read_sheet(path: Path, names: Sequence[str] = ()) -> Sheet:
    return Sheet(path, pd.concat([page.cells for page in read_pages(path, names)]))


def _parquet_pages(path: Path) -> Iterator[Sheet]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        start, indices = 0, (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        for batch in file.iter_batches(_PAGE_ROWS):
            frame = batch.to_pandas()
            for kept in (x for x in indices if isinstance(x, dict)):  # a range is stored as its ends alone
                numbers = range(kept["start"], kept["stop"], kept["step"])[start : start + len(frame)]
                frame.index = pd.Index(numbers, name=kept["name"])
            yield frame_sheet(frame, path, start)
            start += len(frame)


def _grids(path: Path, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    """Every cell, the header's too, indexed by the row that a spreadsheet shows."""
    if path.suffix.lower() in _EXCEL:
        grid = pd.read_excel(path, dtype=object, header=None, keep_default_na=False)
        yield grid.set_axis(grid.index + 1)
        return
    rows = _text_rows(path, names)
    while page := dict(islice(rows, _PAGE_ROWS)):
        yield pd.DataFrame(list(page.values()), list(page), dtype="string")


def _text_rows(path: Path, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Not pandas' reader, which pads a short row as though its last cells were empty."""
    with path.open(encoding="utf-8-sig", newline="") as stream:
        lines = filter(str.strip, iter(lambda: stream.readline(_LONGEST_HEADER), ""))
        header = next((x for x in lines if {*names} <= {*map(plain, re.split(f'["{_SEPARATORS}]', x))}), "")
        if names and not header:
            raise InputError(f"{path} has no header. Add the line `{','.join(names)}`.")
        separator, width = _separator(header), 0
        if header.count(separator) >= MAX_COLUMNS:
            raise _too_wide(path)
        stream.seek(0)
        table = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for number, cells in enumerate(table, 1):
                if not any(map(str.strip, cells)) or not (width or {*names} <= {*map(plain, cells)}):
                    continue
                width = width or len(cells)
                if len(cells) != width:
                    is_unlabelled = names or (len(cells) == 1 and re.search(r"\.[A-Za-z]\w+$", cells[0]))
                    if any(cells[width:]) or (len(cells) < width and not is_unlabelled):
                        raise csv.Error(f"it has {len(cells)} cells, and the first row {width}")
                    cells = (cells + [""] * width)[:width]
                yield number, cells
        except csv.Error as error:
            raise InputError(
                f"{path}, line {table.line_num}: {error}. {_TITLE_CURE} Give each row a cell for every "
                "column, with quotes around one that holds the separator."
            ) from None


def _separator(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(header[:_SNIFFED], _SEPARATORS).delimiter
    except csv.Error:  # one column
        return ","


def _under_header(path: Path, names: Sequence[str]) -> Iterator[Sheet]:
    header, start = None, 0
    for grid in _grids(path, names):
        cells = grid.apply(as_text)
        cells = cells[(cells != "").any(axis=1)]
        if cells.empty:
            continue
        if header is None:
            header = cells.iloc[0]
            _check_names(path, [name for name in header if name])
        cells = cells[(cells != header).any(axis=1)]  # joined files repeat it
        unnamed = [n for n in header.index[header == ""] if (cells[n] != "").any()]
        if unnamed and unnamed != [0]:  # pandas and R save their row numbers in a nameless first column
            raise InputError(
                f"{path}, row {header.name}: column {unnamed[-1] + 1} has no name. {_TITLE_CURE}"
            )
        named = header[header != ""]
        yield Sheet(path, cells[named.index].set_axis(list(named), axis=1), start)
        start += len(cells)


def _too_wide(path: Path) -> InputError:
    return InputError(f"{path} has over {MAX_COLUMNS:,} columns, the limit. Delete some, or save an .npz.")


def _check_names(path: Path, names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise _too_wide(path)
    spellings = pd.Index([plain(name) for name in names])
    if spellings.has_duplicates:
        twice = names[spellings.duplicated().argmax()]
        raise InputError(f"{path} has two columns named {twice!r}. Rename one. {_TITLE_CURE}")
