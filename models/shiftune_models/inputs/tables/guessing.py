"""What a table's columns seem to be for. The spec shows each guess, so that the user can correct it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.tables.encoding import holds_numbers, is_mostly_distinct
from shiftune_models.io.cells import parse_numbers, read_times
from shiftune_models.io.sheets import Sheet, as_text

_LABELS = ("label", "class", "target", "y")
_ID = re.compile(r"(?i:(.*[ _.-])?(id|uuid|serial)|index|row)|.*[a-z]I[Dd]")
_SURELY_DECIMAL = r"[-+]?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)"  # 1,191 may group thousands
_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}( .*)?"
_MOST_GUESSED_CLASSES, _FEWEST_TIMES = 100, 10


def guess_roles(source: Sheet, target: Sheet | None, label: str | None) -> dict[str, tuple[Any, str]]:
    """Keys of the spec's `data`, each with its reason. The target's label column is never read."""
    lacking = [name for name in source.cells if target and not target.find(name)]
    label = str(source.column(label, "Correct --label-column.").name) if label else _label(source, lacking)
    others = {name: cells for name, cells in source.cells.items() if name != label}
    keys: dict[str, tuple[Any, str]] = {"label_column": (label, "never read in the target")}
    decimal = min(".,", key=lambda mark: sum(parse_numbers(x, mark)[1].sum() for x in others.values()))
    if not any(as_text(cells).str.fullmatch(_SURELY_DECIMAL).any() for cells in others.values()):
        decimal = "."
    if decimal == ",":
        keys["decimal"] = decimal, "numbers are written like 1,5"
    times = [name for name, cells in others.items() if as_text(cells).str.fullmatch(_DATE).mean() > 0.9]
    names = [x for x, cells in others.items() if x not in times and _names_rows(x, cells, decimal)]
    ids = [x for x in names if x not in lacking and as_text((target or source).column(x)).is_unique]
    ids.sort(key=lambda name: not _ID.fullmatch(name))
    if ids:
        keys["id_column"] = ids[0], "names each row in predictions"
    if time := next((name for name in times if _orders_rows(source, name)), None):
        keys["time_column"] = time, "the latest rows are held out"
    used = [value for value, _ in keys.values()]
    if ignored := [name for name in others if name in (*lacking, *times, *names) and name not in used]:
        keys["ignore_columns"] = ignored, "ids, free text, dates, or not in the target"
    return keys


def _names_rows(name: str, cells: pd.Series, decimal: str) -> bool:
    is_counter = _ID.fullmatch(name) and as_text(cells).str.isdecimal().all()
    return is_mostly_distinct(cells) and bool(is_counter or not holds_numbers(cells, decimal))


def _orders_rows(source: Sheet, name: str) -> bool:
    try:
        return len(np.unique(read_times(source, name, "."))) >= _FEWEST_TIMES
    except InputError:
        return False


def _label(source: Sheet, lacking: list[str]) -> str:
    """Only if its name and its absence from the target do not point to different columns."""
    few = {name for name in lacking if as_text(source.cells[name]).nunique() <= _MOST_GUESSED_CLASSES}
    named = {own for name in _LABELS if (own := source.find(name))}
    for candidates in (named & {source.find("label")}, named & few, named | few):
        if len(candidates) == 1:
            return candidates.pop()
    raise InputError(
        f"Cannot tell which column of {source.path} holds the classes. Name it with --label-column. The "
        f"columns are {listed(list(source.cells), 30)}; remove any title above the header."
    )
