"""The cells of a text file, before any row is known for a header.

A grid is indexed by the rows that a spreadsheet shows. An empty cell is "", and one that a line lacks is NA.
"""

import csv
import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
from pyarrow import compute

from shiftune_models.errors import InputError
from shiftune_models.io.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS, bounded_lines, too_long, too_wide
from shiftune_models.io.quoting import delimited_rows
from shiftune_models.io.spaced import Spacing, count_words, find_spacing
from shiftune_models.io.spellings import bare

logger = logging.getLogger(__name__)

PAGE_ROWS, _FEWEST_ROWS, _BLOCK = 20_000, 100, 2**16
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the likeliest first. Among more, short text is often misjudged
_MOST_EVEN = 0.5  # of the lines of prose, that have a separator equally often
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 40, 4000
_SEPARATORS, _NO_SEPARATOR = ",;\t|", "\x1f"


def _open(path: Path) -> io.BufferedReader:
    return io.BufferedReader(pa.input_stream(path, compression="detect"))


def open_text(path: Path) -> TextIO:
    """Whatever its encoding and compression."""
    from charset_normalizer import from_bytes

    telling = b""
    with io.TextIOWrapper(_open(path), "latin-1", newline="") as stream:  # a character for each byte
        while telling.isascii():
            block, rest = stream.read(_BLOCK), stream.readline(4 * MAX_ROW_CHARACTERS)
            if len(rest) == 4 * MAX_ROW_CHARACTERS:
                raise too_long(path)
            if not block:
                break
            telling = (block + rest).encode("latin-1")
    telling = b"" if telling.isascii() else telling
    telling += b" " * (len(telling) % 2)  # a line of UTF-16 ends within a character
    fitting = [match.encoding for match in from_bytes(telling, cp_isolation=_ENCODINGS, threshold=1)]
    if not fitting:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as CSV UTF-8.")
    encoding = min(fitting, key=_ENCODINGS.index)
    if encoding == "cp1252":
        logger.warning("%s is read as Windows-1252. If its accents come out wrong, save it as UTF-8.", path)
    return io.TextIOWrapper(_open(path), "utf-8-sig" if encoding == "utf_8" else encoding, newline="")


def text_grids(path: Path, headers: Sequence[Sequence[str]] = ()) -> Iterator[pd.DataFrame]:
    """Yield some thousands of lines at a time, without the blank ones. `attrs` holds the separator.

    `headers` are those that the file is expected to have, or to stand for.
    """
    with open_text(path) as stream:
        lines = bounded_lines(stream, path)
        head = list(islice(lines, _SNIFFED_LINES))
        shown = _shown(head)
        found = _find_separator(shown)
        if _are_lone_texts(shown, found, headers):
            found = _NO_SEPARATOR
        if isinstance(found, Spacing):
            separator, fewest = " ", 2
            table: Iterator[list[str]] = map(found.cells, chain(head, lines))
        else:
            separator = found
            width = shown[0].count(found) + 1 if _is_even(shown, found) else 0
            table = delimited_rows(path, chain(head, lines), found, width)
            # In a lone column, "" is an empty cell, and no blank line.
            fewest = 1 if all(len(row) == 1 for row in csv.reader(shown, delimiter=found) if row) else 2
        rows = _filled_rows(path, table, fewest)
        page = dict(islice(rows, PAGE_ROWS))
        following = dict(islice(rows, PAGE_ROWS))
        while len(following) > _FEWEST_ROWS:
            yield _grid(page, separator)
            page, following = following, dict(islice(rows, PAGE_ROWS))
        yield _grid(page | following, separator)  # a footnote is known by the rows above it


def _filled_rows(path: Path, table: Iterator[list[str]], fewest: int) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(table, 1):
        if len(row) > MAX_COLUMNS + 1:
            raise too_wide(path)
        if len(row) >= fewest or "".join(row).strip():
            yield number, row


def first_rows(path: Path) -> tuple[list[list[str]], str]:
    """Return the cells of the first lines, however they are quoted, and their separator."""
    with open_text(path) as stream:
        shown = _shown(list(islice(bounded_lines(stream, path), _SNIFFED_LINES)))
    found = _find_separator(shown)
    if isinstance(found, Spacing):
        return [*map(found.cells, shown)], " "
    return [next(csv.reader([line], delimiter=found, skipinitialspace=True)) for line in shown], found


def _shown(lines: Sequence[str]) -> list[str]:
    csv.field_size_limit(2**31 - 1)
    return [line.rstrip("\r\n").replace("\0", "") + "\n" for line in lines if line.strip()]


def _find_separator(lines: Sequence[str]) -> str | Spacing:
    # Between spaces, a comma can only be a decimal mark or be within quotes.
    unquoted = re.sub(r'(?<!\S)"[^"\n]*"(?!\S)|(?<!\S)-?\d+,\d+(?!\S)|(?m:^#.*)', "", "".join(lines))
    usual = [mark for mark in _SEPARATORS if 2 * sum(mark in x for x in unquoted.split("\n")) >= len(lines)]
    spacing = find_spacing(lines) if not usual or (usual == ["\t"] and _are_tabs_padding(lines)) else None
    if spacing:
        return spacing
    even = [mark for mark in _SEPARATORS if _is_even(lines, mark)]
    if len(even) == 1 or "\t" in even:  # lone quotes would mislead the sniffer
        return "\t" if "\t" in even else even[0]
    import clevercsv

    count = max(_SNIFFED_CHARACTERS // max(map(len, lines), default=1), 4)
    dialect = clevercsv.Sniffer().sniff("".join(lines[:count])[: 10 * _SNIFFED_CHARACTERS], _SEPARATORS)
    separator = (dialect and dialect.delimiter) or ","
    return _NO_SEPARATOR if _is_one_column(lines, separator) else separator


def _are_tabs_padding(lines: Sequence[str]) -> bool:
    """Return whether tabs only line the columns up, as spaces may."""
    has_runs = 2 * sum(bool(re.search(r"\S  +\S", line)) for line in lines) > len(lines)
    is_uneven = len({line.count("\t") for line in lines}) > 1
    return (has_runs or is_uneven) and len({*map(count_words, lines)}) == 1


def _are_lone_texts(lines: Sequence[str], found: str | Spacing, headers: Sequence[Sequence[str]]) -> bool:
    """Return whether one column is expected, and the lines neither name nor fill any others."""
    widths = {len(header) for header in headers}
    if 1 not in widths or not lines:
        return False
    rows = list(map(found.cells, lines) if isinstance(found, Spacing) else csv.reader(lines, delimiter=found))
    is_named = {bare(cell) for row in rows for cell in row if len(row) > 1} & {*map(bare, headers[0])}
    counts = {len(row) for row in rows}
    if isinstance(found, Spacing):
        return not is_named and not counts <= widths
    return not is_named and found == "," and 1 in counts and len(counts) > 1


def _is_even(lines: Sequence[str], mark: str) -> bool:
    counts = {line.count(mark) for line in lines}
    return len(lines) > 2 and len(counts) == 1 and 0 not in counts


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


def _grid(rows: Mapping[int, list[str]], separator: str) -> pd.DataFrame:
    width = max(map(len, rows.values()), default=0)
    cells = pa.array([*chain.from_iterable(zip_longest(*rows.values()))], pa.large_string())
    cells = compute.utf8_trim_whitespace(compute.utf8_rtrim(cells, "\0"))
    columns = {n: pd.arrays.ArrowStringArray(cells.slice(n * len(rows), len(rows))) for n in range(width)}
    grid = pd.DataFrame(columns, list(rows), copy=False)
    grid.attrs["separator"] = separator
    return grid
