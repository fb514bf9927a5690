"""Writing CSV that a spreadsheet opens as it was meant."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from shiftune_models.arrays import Array
from shiftune_models.io.spellings import FORMULA_START

FORMULA = f"'*{FORMULA_START}"


def defused(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run. A plain number is safe."""
    is_formula = cell[:1] in "'-=+@\t\r" and re.match(FORMULA, cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[-+]\d+(\.\d+)?", cell) else cell


def restored(cells: Sequence[str]) -> list[str]:
    """Undo `defused` in a column. One that holds a bare formula was never defused, and stays as it is."""
    originals = [re.sub(f"^'(?={FORMULA})", "", cell) for cell in cells]
    is_defused = all(cell.startswith("'") or defused(cell) == cell for cell in cells)
    return originals if is_defused else list(cells)


def is_predictions(header: Sequence[str]) -> bool:
    """Return whether `predict` writes this header: `id`, the answer, and then how sure the model is."""
    return "id" in header[:1] and ("confidence" in header[2:3] or list(header[2:]) == ["low", "high"])


def write_rows(stream: TextIO, rows: Iterable[Sequence[str]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(defused, row) for row in rows)


def prediction_rows(ids: Sequence[str], columns: Mapping[str, Array]) -> list[Sequence[str]]:
    """Return the header, and then a row for each sample."""
    has_interval = {"low", "high"} <= columns.keys()
    margins = (columns["high"] - columns["low"]).tolist() if has_interval else [0.0] * len(ids)
    cells = [
        [
            _typed(x, margin) if isinstance(x, float) else str(x)
            for x, margin in zip(own.tolist(), margins, strict=True)
        ]
        for own in columns.values()
    ]
    return [("id", *columns), *zip(ids, *cells, strict=True)]


def _typed(number: float, margin: float) -> str:
    """Return it without an exponent, and with the digits that a small number or a narrow interval needs."""
    sizes = (size for size in (abs(number), 1000 * margin) if 0 < size < 0.01)
    return f"{number:.{max((6 - math.floor(math.log10(size)) for size in sizes), default=7)}f}"
