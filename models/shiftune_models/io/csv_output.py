"""Writing CSV that a spreadsheet opens as it was meant."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from shiftune_models.arrays import Array

FORMULA = r"'*[-=+@\t\r]"  # our readers take one apostrophe off again


def defused(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A plain number is safe."""
    is_formula = cell[:1] in "'-=+@\t\r" and re.match(FORMULA, cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[-+]\d+(\.\d+)?", cell) else cell


def write_rows(stream: TextIO, rows: Iterable[Sequence[str]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(defused, row) for row in rows)


def prediction_rows(ids: Sequence[str], columns: Mapping[str, Array]) -> list[Sequence[str]]:
    """The header first."""
    cells = [[_typed(x) if isinstance(x, float) else x for x in own.tolist()] for own in columns.values()]
    return [("id", *columns), *zip(ids, *cells, strict=True)]


def _typed(number: float) -> str:
    """Small ones keep their digits, and get no exponent."""
    return f"{number:.{7 if not 0 < abs(number) < 0.01 else 6 - math.floor(math.log10(abs(number)))}f}"
