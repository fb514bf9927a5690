"""The cells of a text file or a workbook, before any row is known for a header.

A grid is indexed by the rows that a spreadsheet shows. An empty cell is "", and one that a line lacks is NA.
"""

import csv
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
from pyarrow import compute

from shiftune_models.errors import InputError, unknown_name
from shiftune_models.io.csv_output import FORMULA
from shiftune_models.io.spellings import plain

logger = logging.getLogger(__name__)

MAX_COLUMNS, PAGE_ROWS, _FEWEST_ROWS = 4000, 20_000, 100
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the likeliest first. Among more, short text is often misjudged
_MOST_EVEN = 0.5  # of the lines of prose, that have a separator equally often
_SNIFFED_LINES, _SNIFFED_CHARACTERS, _NO_SEPARATOR = 40, 4000, "\x1f"


def too_wide(path: Path) -> InputError:
    return InputError(f"{path} has over {MAX_COLUMNS:,} columns, the limit. Delete some, or save an .npz.")


def _open(path: Path) -> io.BufferedReader:
    return io.BufferedReader(pa.input_stream(path, compression="detect"))


def open_text(path: Path) -> TextIO:
    """Whatever its encoding and compression."""
    from charset_normalizer import from_bytes

    with _open(path) as stream:
        telling = b"".join(islice((line for line in stream if not line.isascii()), 200))
    telling += b" " * (len(telling) % 2)  # a line of UTF-16 ends within a character
    fitting = [match.encoding for match in from_bytes(telling, cp_isolation=_ENCODINGS, threshold=1)]
    if not fitting:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as CSV UTF-8.")
    encoding = min(fitting, key=_ENCODINGS.index)
    if encoding == "cp1252":
        logger.warning("%s is read as Windows-1252. If its accents come out wrong, save it as UTF-8.", path)
    return io.TextIOWrapper(_open(path), "utf-8-sig" if encoding == "utf_8" else encoding, newline="")


def text_grids(path: Path) -> Iterator[pd.DataFrame]:
    """Some thousands of lines at a time, without the blank ones. `attrs` holds the separator."""
    import clevercsv

    csv.field_size_limit(2**31 - 1)
    with open_text(path) as stream:
        head = list(islice(stream, _SNIFFED_LINES))
        shown = [line.rstrip("\r\n").replace("\0", "") + "\n" for line in head if line.strip()]
        count = max(_SNIFFED_CHARACTERS // max(map(len, shown), default=1), 4)
        dialect = clevercsv.Sniffer().sniff("".join(shown[:count])[: 10 * _SNIFFED_CHARACTERS], ",;\t|")
        separator = (dialect and dialect.delimiter) or ","
        if _is_one_column(shown, separator):
            separator = _NO_SEPARATOR
        # Not pandas' reader, which pads a short row as though its last cells were empty.
        table = csv.reader(chain(head, stream), delimiter=separator, skipinitialspace=True, strict=True)
        # In a lone column, "" is an empty cell, and no blank line.
        fewest = 1 if all(len(row) == 1 for row in csv.reader(shown, delimiter=separator) if row) else 2
        rows = ((n, row) for n, row in enumerate(table, 1) if len(row) >= fewest or "".join(row).strip())
        try:
            page = dict(islice(rows, PAGE_ROWS))
            while len(following := dict(islice(rows, PAGE_ROWS))) > _FEWEST_ROWS:
                yield _grid(path, page, separator)
                page = following
            yield _grid(path, page | following, separator)  # a row of totals is known by the rows above it
        except csv.Error as error:
            raise InputError(f"{path}, line {table.line_num}: {error}. Close every quote.") from None


def _is_one_column(lines: Sequence[str], separator: str) -> bool:
    """A lone name above values, such as 1,5 or a|b, or above prose. A title would be above a header."""
    if len(lines) < 2 or separator in lines[0] or separator not in "".join(lines):
        return False
    rows = list(dropwhile(lambda row: len(row) < 2, csv.reader(lines[1:], delimiter=separator)))
    if len(lines[0].split()) == 1 and len("".join(lines).split()) > 4 * len(lines):
        is_even = sum(len(row) == len(rows[0]) for row in rows) > _MOST_EVEN * len(rows)
        endings = {row[-1] for row in rows if row and " " in row[-1].strip()}
        if not is_even or (
            len(" ".join(rows[0]).split()) > 2 * len(rows[0]) and 2 * len(endings) > len(rows)
        ):
            return True
    return all(re.fullmatch(r"-?\d+(,\d+)?\n", line) for line in lines[1:]) or (
        lines[1] in lines[2:] and not re.search(r"\d", "".join(lines[1:]))
    )


def _grid(path: Path, rows: Mapping[int, list[str]], separator: str) -> pd.DataFrame:
    if (width := max(map(len, rows.values()), default=0)) > MAX_COLUMNS + 1:
        raise too_wide(path)
    cells = pa.array([*chain.from_iterable(zip_longest(*rows.values()))], pa.large_string())
    cells = compute.utf8_trim_whitespace(compute.utf8_rtrim(cells, "\0"))
    if compute.any(compute.starts_with(cells, "'")).as_py():
        cells = compute.replace_substring_regex(cells, f"^'({FORMULA})", r"\1")
    columns = {n: pd.arrays.ArrowStringArray(cells.slice(n * len(rows), len(rows))) for n in range(width)}
    grid = pd.DataFrame(columns, list(rows), copy=False)
    grid.attrs["separator"] = separator
    return grid


def workbook_grid(path: Path, name: str | None) -> pd.DataFrame:
    """What Excel shows of the named sheet, or else of the first visible one that holds a table."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it leaves out
        book = openpyxl.load_workbook(path, data_only=True)
        page = _choose_sheet(path, book.worksheets, name)
        with closing(openpyxl.load_workbook(path, read_only=True)) as typed:
            typed[page.title].reset_dimensions()
            formulas = [
                page[x.coordinate] for row in typed[page.title].rows for x in row if x.data_type == "f"
            ]
    # A program that writes formulas leaves no value, or else 0 and a request to calculate.
    blank = [x for x in formulas if x.value is None and x.data_type == "n"]
    if blank or (formulas and not any(x.value for x in formulas) and _asks_to_calculate(path)):
        raise InputError(
            f"{path}, cell {(blank or formulas)[0].coordinate}: its formula has never been calculated. "
            "Open the workbook in Excel or LibreOffice, and save it."
        )
    grid = pd.DataFrame([[*map(_shown, row)] for row in page.rows], dtype=object)
    for merged in page.merged_cells.ranges:
        top, left = merged.min_row - 1, merged.min_col - 1
        grid.iloc[top : merged.max_row, left : merged.max_col] = grid.iat[top, left]
    return grid.set_axis(grid.index + 1)


def _choose_sheet(path: Path, pages: Sequence[Any], name: str | None) -> Any:
    if named := [page for page in pages if name and plain(page.title) == plain(name)]:
        return named[0]
    visible = [x for x in pages if x.sheet_state == "visible" and x.max_row > 1] or pages[:1]
    visible = [page for page in visible if page.max_column > 1] or visible  # a cover is one column of prose
    if name and len(visible) > 1:
        raise InputError(f"{path}: {unknown_name('data.sheet', name, (page.title for page in pages))}")
    if len(visible) > 1:
        logger.warning("%s is read from its sheet %r. For another, set data.sheet.", path, visible[0].title)
    return visible[0]


def _asks_to_calculate(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")


def _shown(cell: Any) -> Any:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):  # a code with leading zeros
        return str(cell.value).zfill(len(cell.number_format))
    if isinstance(cell.value, str):
        return re.sub(f"^'(?={FORMULA})", "", cell.value)
    return "" if cell.value is None else cell.value
