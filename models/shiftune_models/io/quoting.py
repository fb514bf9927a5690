"""The rows of delimited text. A quote that opens no quoted cell, such as a ditto mark, stays text."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftune_models.errors import InputError
from shiftune_models.io.limits import MAX_ROW_CHARACTERS, too_long

_FEWEST_SWALLOWED, _CHECKED_LINES = 3, 100


class _Lines:
    """A file's lines. Those of the current row are kept, so that they can be read again."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._again = deque[str]()
        self.taken: list[str] = []
        self.is_too_long = False

    def __iter__(self) -> Iterator[str]:
        size = 0
        while True:
            line = self._again.popleft() if self._again else next(self._lines, "")
            size = size + len(line) if self.taken else len(line)
            if not line:
                return
            self.taken.append(line)
            self.is_too_long = size > MAX_ROW_CHARACTERS
            if self.is_too_long:
                return
            yield line

    def put_back(self) -> None:
        """Have all but the first of the current row's lines read again."""
        self._again.extendleft(reversed(self.taken[1:]))


def delimited_rows(path: Path, text: Iterator[str], separator: str, width: int) -> Iterator[list[str]]:
    """Yield each row's cells. `width` is the first row's, or 0 if that is not known.

    This is not pandas' reader, which pads a short row with empty cells.
    """
    csv.field_size_limit(2**31 - 1)
    lines = _Lines(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    while True:
        try:
            row, error = next(reader), None
        except StopIteration:
            return
        except csv.Error as caught:
            row, error = [], caught
        taken = lines.taken
        if error or len(taken) > 1 or (len(row) != width and '"' in taken[0]):
            if _has_lone_quotes(taken, separator, width, None if error else row):
                row = _literal_cells(taken[0], separator, width)
                lines.put_back()
                del taken[1:]
                reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
            elif lines.is_too_long:
                raise InputError(f"{too_long(f'{path}, line {number + 1}')} It may lack a closing quote.")
            elif error:
                raise InputError(f"{path}, line {number + 1}: {error}. Close every quote.")
        number += len(taken)
        taken.clear()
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
    filled = [line for line in lines[:_CHECKED_LINES] if line.strip()]
    # Where the rules fail, the last line may be the start of a rightly quoted row.
    whole = filled[:-1] or filled if row is None else filled
    if not all(_literal_cells(line, separator, width) for line in whole):
        return False
    first, last = ('"' in map(str.strip, line.split(separator)) for line in (filled[0], filled[-1]))
    is_sure = separator == "\t" or first or len(filled) >= _FEWEST_SWALLOWED
    if row is None:  # one quote near the end may start a cell that was cut off
        return is_sure or "".join(filled).count('"') > 1
    if len(row) != width:
        return is_sure or len(filled) > 1
    if width == 1:
        return first and last and len(filled) == 2
    # A quoted text of several lines may have a comma in each by chance. Prose has a space after it.
    is_prose = any(re.search(rf"{re.escape(separator)}(?:\s|$)", cell) for cell in row if "\n" in cell)
    return separator == "\t" or (first and last) or (is_sure and not is_prose)
