"""The cells of a text file, before any row is known to be its header.

A grid is indexed by the rows that a spreadsheet shows. An empty cell is "", and one that a line lacks is NA.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import compute

from shiftune_models.errors import InputError
from shiftune_models.io.quoting import delimited_rows
from shiftune_models.io.spaced import Spacing, find_spacing
from shiftune_models.io.spellings import bare
from shiftune_models.io.text_files import text_lines

PAGE_ROWS = 20_000
MAX_COLUMNS = 4000
_SHORTEST_PAGE = 100  # a footnote is known by the rows above it
_SNIFFED_LINES = 40
_SNIFFED_CHARACTERS = 4000
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


def too_wide(path: Path) -> InputError:
    return InputError(f"{path} has over {MAX_COLUMNS:,} columns, the limit. Delete some, or save an .npz.")


def text_grids(path: Path, expected: Sequence[Sequence[str]]) -> tuple[Iterator[pd.DataFrame], str]:
    """Return the file's pages and its separator. It is `expected` to have one of these headers, if any."""
    lines = text_lines(path)
    head = list(islice(lines, _SNIFFED_LINES))
    shown = _filled_lines(head)
    separator = _find_separator(shown)
    if _are_lone_texts(shown, separator, expected):
        separator = _NO_SEPARATOR
    if isinstance(separator, Spacing):
        return _pages(path, map(separator.cells, chain(head, lines)), is_one_column=False), " "
    width = shown[0].count(separator) + 1 if _is_even(shown, separator) else 0
    is_one_column = all(len(row) <= 1 for row in csv.reader(shown, delimiter=separator))
    return _pages(path, delimited_rows(path, chain(head, lines), separator, width), is_one_column), separator


def first_rows(path: Path) -> tuple[list[list[str]], str]:
    """Return the cells of the first lines, however they are quoted, and their separator."""
    shown = _filled_lines(list(islice(text_lines(path), _SNIFFED_LINES)))
    separator = _find_separator(shown)
    if isinstance(separator, Spacing):
        return [*map(separator.cells, shown)], " "
    return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in shown], separator


def _filled_lines(lines: Sequence[str]) -> list[str]:
    csv.field_size_limit(2**31 - 1)
    return [line.rstrip("\r\n").replace("\0", "") + "\n" for line in lines if line.strip()]


def _find_separator(lines: Sequence[str]) -> str | Spacing:
    spacing = find_spacing(lines, _SEPARATORS)
    if spacing:
        return spacing
    even = [mark for mark in _SEPARATORS if _is_even(lines, mark)]
    if len(even) == 1 or "\t" in even:  # lone quotes would mislead the sniffer
        return "\t" if "\t" in even else even[0]
    import clevercsv

    count = max(_SNIFFED_CHARACTERS // max(map(len, lines), default=1), 4)
    dialect = clevercsv.Sniffer().sniff("".join(lines[:count])[: 10 * _SNIFFED_CHARACTERS], _SEPARATORS)
    separator = (dialect and dialect.delimiter) or ","
    return _NO_SEPARATOR if _is_under_one_name(lines, separator) else separator


def _is_even(lines: Sequence[str], mark: str) -> bool:
    counts = {line.count(mark) for line in lines}
    return len(lines) > 2 and len(counts) == 1 and 0 not in counts


def _is_under_one_name(lines: Sequence[str], separator: str) -> bool:
    """Return whether a lone name heads prose, or values such as 1,5 or a|b. A title would head a header."""
    if len(lines) < 2 or separator in lines[0] or separator not in "".join(lines):
        return False
    rows = list(dropwhile(lambda row: len(row) < 2, csv.reader(lines[1:], delimiter=separator)))
    if len(lines[0].split()) == 1 and len("".join(lines).split()) > 4 * len(lines):
        is_ragged = 2 * sum(len(row) == len(rows[0]) for row in rows) <= len(rows)
        endings = {row[-1] for row in rows if row and " " in row[-1].strip()}
        if is_ragged or (len(" ".join(rows[0]).split()) > 2 * len(rows[0]) and 2 * len(endings) > len(rows)):
            return True
    are_numbers = all(re.fullmatch(r"-?\d+(,\d+)?\n", line) for line in lines[1:])
    return are_numbers or (lines[1] in lines[2:] and not re.search(r"\d", "".join(lines[1:])))


def _are_lone_texts(lines: Sequence[str], found: str | Spacing, expected: Sequence[Sequence[str]]) -> bool:
    """Return whether one column is expected, and the lines neither name nor fill any others."""
    widths = {len(header) for header in expected}
    if 1 not in widths or not lines:
        return False
    rows = list(map(found.cells, lines) if isinstance(found, Spacing) else csv.reader(lines, delimiter=found))
    if {bare(cell) for row in rows for cell in row if len(row) > 1} & {*map(bare, expected[0])}:
        return False
    counts = {len(row) for row in rows}
    return not counts <= widths if isinstance(found, Spacing) else found == "," and {1} < counts


def _pages(path: Path, table: Iterator[list[str]], is_one_column: bool) -> Iterator[pd.DataFrame]:
    def filled_rows() -> Iterator[tuple[int, list[str]]]:
        for number, row in enumerate(table, 1):
            if len(row) > MAX_COLUMNS + 1:
                raise too_wide(path)
            # In a lone column, "" is an empty cell, and no blank line.
            if len(row) > 1 or (row and (is_one_column or row[0].strip())):
                yield number, row

    rows = filled_rows()
    page = dict(islice(rows, PAGE_ROWS))
    following = dict(islice(rows, PAGE_ROWS))
    while len(following) > _SHORTEST_PAGE:
        yield _grid(page)
        page = following
        following = dict(islice(rows, PAGE_ROWS))
    yield _grid(page | following)


def _grid(rows: Mapping[int, list[str]]) -> pd.DataFrame:
    width = max(map(len, rows.values()), default=0)
    cells = pa.array([*chain.from_iterable(zip_longest(*rows.values()))], pa.large_string())
    cells = compute.utf8_trim_whitespace(compute.utf8_rtrim(cells, "\0"))
    columns = {n: pd.arrays.ArrowStringArray(cells.slice(n * len(rows), len(rows))) for n in range(width)}
    return pd.DataFrame(columns, list(rows), copy=False)
