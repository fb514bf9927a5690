"""Users' text: matched however it was typed, and written so that a spreadsheet opens it as it was meant."""

import csv
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TextIO

from shiftune_models.arrays import Array


def defused(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A plain number is safe."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula and not re.fullmatch(r"[-+]\d+(\.\d+)?", cell) else cell


def write_rows(stream: TextIO, rows: Iterable[Sequence[str]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(defused, row) for row in rows)


def prediction_rows(ids: Sequence[str], columns: Mapping[str, Array]) -> list[Sequence[str]]:
    """The header first."""
    cells = [[f"{x:.4f}" if isinstance(x, float) else x for x in own.tolist()] for own in columns.values()]
    return [("id", *columns), *zip(ids, *cells, strict=True)]


def plain(name: str) -> str:
    """Letter case, spacing and the encoding of accents tell no two columns or categories apart."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


@functools.lru_cache(4)
def name_finder(names: tuple[str, ...]) -> Callable[[str], int | None]:
    """Gives a name's index, despite what typing or a spreadsheet changes: case, slashes, and 3 as 3.0."""

    def loose(text: str) -> str:
        return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", plain(text).removeprefix("'").replace("\\", "/"))

    found: dict[str, int | None] = {}
    for index, spelling in enumerate(map(loose, names)):
        found[spelling] = None if spelling in found else index  # one that two names share finds neither
    found |= {form(name): index for form in (defused, str) for index, name in enumerate(names)}
    return lambda text: found[text] if text in found else found.get(loose(text))
