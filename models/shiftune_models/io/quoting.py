"""The rows of delimited text. A quote that opens no quoted cell, such as a ditto mark, stays text."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftune_models.errors import InputError
from shiftune_models.io.text_files import MAX_ROW_CHARACTERS, too_long


def delimited_rows(path: Path, text: Iterator[str], separator: str, width: int) -> Iterator[list[str]]:
    """Yield each row's cells. `width` is the first row's, or 0 if that is not known.

    This is not pandas' reader, which pads a short row with empty cells.
    """
    again = deque[str]()  # lines that a lone quote has swallowed

    def next_line() -> str:
        return again.popleft() if again else next(text, "")

    def row_lines(taken: list[str]) -> Iterator[str]:
        size = len(taken[0])
        while taken[-1] and size <= MAX_ROW_CHARACTERS:
            yield taken[-1]
            taken.append(next_line())
            size += len(taken[-1])

    number = 0
    for line in iter(next_line, ""):
        number += 1
        if '"' not in line:
            line = line.rstrip("\r\n")
            row = line.split(separator) if line else []
        else:
            taken = [line]
            reader = csv.reader(row_lines(taken), delimiter=separator, skipinitialspace=True, strict=True)
            try:
                row, error = next(reader), None
            except csv.Error as caught:
                row, error = [], caught
            is_odd = error or len(taken) > 1 or len(row) != width
            if is_odd and _has_lone_quotes(taken, separator, width, None if error else row):
                row = _literal_cells(line, separator, width)
                again.extendleft(filter(None, reversed(taken[1:])))
            elif error and sum(map(len, taken)) > MAX_ROW_CHARACTERS:
                raise InputError(f"{too_long(f'{path}, line {number}')} It may lack a closing quote.")
            elif error:
                raise InputError(f"{path}, line {number}: {error}. Close every quote.")
            else:
                number += len(taken) - 1
        if len(row) > 1 or (row and not width):
            width = len(row)
        yield row


def _literal_cells(line: str, separator: str, width: int) -> list[str]:
    """Return the `width` cells of a line whose stray quotes are text, or none if it has another number."""
    line, mark = line.rstrip("\r\n"), re.escape(separator)
    cells = re.findall(rf'(?: *"((?:[^"]|"")*+)"|([^{mark}]*)){mark}', line + separator)
    readings = [quoted.replace('""', '"') or bare for quoted, bare in cells], line.split(separator)
    return next((reading for reading in readings if len(reading) == width), [])


def _has_lone_quotes(lines: Sequence[str], separator: str, width: int, row: list[str] | None) -> bool:
    """Return whether each of these lines is a row of its own. CSV's rules make them `row`, or else fail."""
    filled = [line for line in lines[:100] if line.strip()]
    # Where the rules fail, the last line may be the start of a rightly quoted row.
    whole = filled[:-1] or filled if row is None else filled
    if not all(_literal_cells(line, separator, width) for line in whole):
        return False
    first, last = ('"' in map(str.strip, line.split(separator)) for line in (filled[0], filled[-1]))
    is_sure = separator == "\t" or first or len(filled) > 2
    if row is None:  # one quote near the end may start a cell that was cut off
        return is_sure or "".join(filled).count('"') > 1
    if len(row) != width:
        return is_sure or len(filled) > 1
    if width == 1:
        return first and last and len(filled) == 2
    # A quoted text may have a separator in each line: a comma before a space, or a tab that indents.
    within_text = r"\n\t" if separator == "\t" else rf"{re.escape(separator)}(?:\s|$)"
    return (first and last) or (is_sure and not any(re.search(within_text, x) for x in row if "\n" in x))
