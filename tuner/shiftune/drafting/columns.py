"""What a table's columns seem to be for. The spec shows each guess, so that the user can correct it."""

import re
from typing import Any

from shiftune_models.data.columns import holds_numbers, is_mostly_distinct, parse_numbers
from shiftune_models.data.labels import listed
from shiftune_models.data.sheets import Sheet, as_text, plain
from shiftune_models.errors import InputError

_LABELS = ("label", "class", "target", "y")
_ID = re.compile(r"(.*[ _.-])?(id|uuid|serial|index|row)")
_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}( .*)?"
_MOST_GUESSED_CLASSES = 100


def guess_keys(source: Sheet, target: Sheet | None, label: str | None) -> dict[str, tuple[Any, str]]:
    """Keys of the spec's `data`, each with its reason. The target's label column is never read."""
    lacking = [name for name in source.cells if target and not target.find(name)]
    label = str(source.column(label, "Correct --label-column.").name) if label else _label(source, lacking)
    others = {name: cells for name, cells in source.cells.items() if name != label}
    keys: dict[str, tuple[Any, str]] = {"label_column": (label, "never read in the target")}
    decimal = min(".,", key=lambda mark: sum(parse_numbers(x, mark)[1].sum() for x in others.values()))
    if decimal == ",":
        keys["decimal"] = decimal, "numbers are written like 1,5"
    times = [name for name, cells in others.items() if as_text(cells).str.fullmatch(_DATE).mean() > 0.9]
    names = [
        name
        for name, cells in others.items()
        if name not in times
        and is_mostly_distinct(cells)
        and (_ID.fullmatch(plain(name)) or not holds_numbers(cells, decimal))
    ]
    ids = [
        name for name in names if name not in lacking and as_text((target or source).column(name)).is_unique
    ]
    ids.sort(key=lambda name: not _ID.fullmatch(plain(name)))
    times = sorted(times, key=lambda name: (as_text(others[name]) == "").any())
    if ids:
        keys["id_column"] = ids[0], "names each row in predictions"
    if times and (as_text(others[times[0]]) != "").all():
        keys["time_column"] = times[0], "the latest rows are held out"
    used = [value for value, _ in keys.values()]
    if ignored := [name for name in others if name in (*lacking, *times, *names) and name not in used]:
        keys["ignore_columns"] = ignored, "ids, free text, dates, or not in the target"
    return keys


def _label(source: Sheet, lacking: list[str]) -> str:
    few = [name for name in lacking if as_text(source.cells[name]).nunique() <= _MOST_GUESSED_CLASSES]
    named = [own for name in _LABELS if (own := source.find(name))]
    for candidates in ([name for name in named if plain(name) in _LABELS[:2]], few, named):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"Cannot tell which column of {source.path} holds the classes. Name it with --label-column. The "
        f"columns are {listed(list(source.cells), 30)}; remove any title above the header."
    )
