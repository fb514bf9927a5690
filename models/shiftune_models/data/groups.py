"""Columns that say whom a row is from, such as a patient. As inputs, they would be learnt by heart."""

import re
from collections.abc import Sequence

import pandas as pd

from shiftune_models.io.cells import as_text, holds_lists
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet
from shiftune_models.io.spellings import spelling

_GROUP = re.compile(
    r"(?i:(patient|subject|subj|session|participant|person|volunteer|user|customer|client|speaker|student"
    r"|donor|animal|mouse|household|family|device|machine|engine|unit|vehicle|recording|video|run|trial"
    r"|batch|lot|site|hospital|clinic|group)[ _.-]?(id|no|nr|num|number|code|key|name|#)?\.?"
    r"|.+[ _.-]id|pid|mrn)|.*[a-z]I[Dd]"
)
_OR_SIZES = ("engine", "family", "household", "lot")  # a column of this name may also hold their sizes
_FEWEST_GROUPS = 3
_MOST_CLASSES = 20


def is_named_like_a_group(name: str) -> bool:
    return bool(_GROUP.fullmatch(name))


def groups_rows(cells: pd.Series) -> bool:
    """Return whether it is named like a group, and holds names or whole numbers that rows share."""
    if not is_named_like_a_group(str(cells.name)) or holds_lists(cells):
        return False
    text = as_text(cells)
    numbers = parse_numbers(cells)
    is_size = str(cells.name).lower() in _OR_SIZES and (text != text.shift()).sum() > 2 * text.nunique()
    is_measured = not numbers.is_other.any() and ((numbers.values % 1 > 0).any() or numbers.unit or is_size)
    return not is_measured and 1 < text[text != ""].nunique() <= 0.9 * (text != "").sum()


def is_new_in(targets: Sequence[Sheet], sources: Sequence[Sheet], name: str) -> bool:
    """Return whether most of the target's rows lack a value that the source has."""
    known = {spelling(value) for value in _values(sources, name).unique()} - {""}
    counts = _values(targets, name).value_counts()
    seen = sum(count for value, count in counts.items() if spelling(str(value)) in known)
    return bool(2 * seen < counts.sum())


def group_count(sources: Sequence[Sheet], name: str, label: str) -> int | None:
    """Return the number of its groups, or None if some of them cannot be held out for validation."""
    pairs = pd.DataFrame({"group": _values(sources, name), "label": _values(sources, label)})
    pairs = pairs[pairs["label"] != ""]
    spread = pairs.groupby("label")["group"].nunique()
    count = int(pairs["group"].nunique())
    has_spares = len(spread) > _MOST_CLASSES or (spread > 1).mean() > 0.5
    return count if count >= _FEWEST_GROUPS and has_spares and (pairs["group"] != "").all() else None


def _values(sheets: Sequence[Sheet], name: str) -> pd.Series:
    """Return the column of all the files. A file without it has an empty cell in each row."""
    parts = [as_text(x.column(name)) if x.find(name) else pd.Series("", x.cells.index) for x in sheets]
    return pd.concat(parts, ignore_index=True) if parts else pd.Series([], dtype="string")
