"""Several labels a sample, as people keep them: in one cell, or in a column of 0 and 1 for each label."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.io.spellings import GAPS, plain, spelling

if TYPE_CHECKING:
    import pandas as pd

NONE = "none"  # A person types this for a sample to which no label applies.
EMPTY_LIST = "[]"
BLANK = ";"  # It stands for an empty cell that is taken to say that no label applies.
BARS, COMMAS, SPACES = r"[;|]", r",", r"\s+"

_LIST = re.compile(r"\[.*\]|\(.*\)|\{.*\}|set\(\)", re.DOTALL)
_ITEM = re.compile(r"""(?:np\.\w+\()?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,;|\s][^,;|]*)\)?""")
_DECIMAL = re.compile(r"[-+]?[\d.]+,\d+|[-+]?\d{1,3}(,\d{3})+(\.\d+)?")
_FLAGS = dict.fromkeys(("1", "true", "t", "y", "x"), 1.0) | dict.fromkeys(("0", "false", "f", "n"), 0.0)
_LISTS = (list, tuple, set, frozenset)
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*(e[-+]?\d+)?")


def is_list(text: str) -> bool:
    return bool(_LIST.fullmatch(text))


def list_items(text: str) -> list[str]:
    """Return the items of a list as JSON, Python, NumPy or a person writes it."""
    inner = "" if text == "set()" else text[1:-1]
    if re.fullmatch(r"(?:[-\d.e\s]|True|False)*", inner):
        return [spelling(item.rstrip(".")) for item in inner.split()]
    return [_unquoted(item.strip()) for item in _ITEM.findall(inner)]


def _unquoted(item: str) -> str:
    if item.startswith(("'", '"')):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError):
                return str(read(item)).strip()
    return re.sub(r"^(\d+)\.0*$|^(\d+)\)$", r"\1\2", item)


def split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in re.split(separator, text) if part.strip()]


def join(names: Sequence[str]) -> str:
    """Return one cell that reads as these names and no others."""
    if names and all(re.fullmatch(r"[^;|,\[({]+", name) for name in names):
        return ";".join(names)
    return _as_list(names)


def _as_list(names: Sequence[str]) -> str:
    return json.dumps(list(names), ensure_ascii=False)


def holds_sets(texts: Collection[str]) -> bool:
    """Return whether these different cells hold several labels each, and no classes or numbers."""
    if not re.search(r"[;|,\[({]", "".join(texts)):
        return False
    filled = [text for text in texts if plain(text) not in GAPS]
    lists = [list_items(text) for text in filled if is_list(text)]
    if len(lists) == len(filled) and _are_intervals(lists):
        return False
    # Among plain names, `;` is a class, as when punctuation is predicted.
    lists += [[] for text in filled if text == BLANK]
    if EMPTY_LIST in filled or (len(lists) == len(filled) and any(len(own) != 1 for own in lists)):
        return True
    if _tag_lists(filled, BARS) or _adds_tags(filled):
        return True
    with_commas = [text for text in filled if "," in text]
    if all(map(_DECIMAL.fullmatch, with_commas)) and not _join_numbers(with_commas, filled):
        return False
    # A few names may hold another by chance, as `maillot, tank suit` does.
    different = {tuple(split(plain(text), COMMAS)) for text in with_commas}
    return 2 * len(_tag_lists(filled, COMMAS)) >= len(different) > 0


def _are_intervals(lists: Sequence[list[str]]) -> bool:
    """Return whether they are ranges of numbers that do not overlap, as `(0, 10)` and `(10, 20)` are."""
    try:
        ranges = sorted((float(low), float(high)) for low, high in lists)
    except ValueError:
        return False
    ends = [end for own in ranges for end in own]
    return len(ranges) > 1 and ends == sorted(ends) and all(low < high for low, high in ranges)


def _tag_lists(texts: Sequence[str], separator: str) -> list[list[str]]:
    """Return the cells in which two or more tags occur in other cells too, or which are flags."""
    tags = {tuple(split(plain(text), separator)) for text in texts} - {()}
    if _are_flags(tags):
        return [*map(list, tags)]
    uses = Counter(tag for own in tags for tag in set(own))
    lists = [list(own) for own in tags if sum(uses[tag] > 1 for tag in set(own)) > 1]
    # In `shirt|red` and `shoe|red`, each part has its own place. A tag may come first or later.
    firsts = {own[0] for own in tags}
    return lists if any(firsts.intersection(own[1:]) for own in lists) else []


def _adds_tags(texts: Sequence[str]) -> bool:
    """Return whether a cell such as `cat;asleep` adds to a label that also occurs alone."""
    alone = {*map(plain, texts)}
    return any(alone.intersection(split(plain(text), ";")) for text in texts if ";" in text.strip("; "))


def _join_numbers(with_commas: Sequence[str], every: Collection[str]) -> bool:
    """Return whether cells such as `1,2` pair the labels' numbers, where they could have a decimal comma."""
    pairs = [text.split(",") for text in with_commas]
    alone = set(every)
    are_labels = all(alone.issuperset(own) and len(set(own)) == len(own) for own in pairs)
    return are_labels and len({own[-1] for own in pairs}) > 1


def _are_flags(rows: Collection[Sequence[str]]) -> bool:
    """Return whether each row has a 0 or a 1 for every label."""
    is_even = len({len(row) for row in rows}) == 1 and len(next(iter(rows))) > 1
    items = {plain(item) for row in rows for item in row}
    are_two_names = {*map(tuple, rows)} in ({("0", "1")}, {("1", "0")})
    return is_even and not are_two_names and (items <= {"0", "1"} or items <= {"false", "true"})


def read_sets(texts: Collection[str], known: Collection[str] = ()) -> dict[str, list[str]]:
    """Return the labels of each different cell. A `known` name stays whole, whatever it holds."""
    whole = {*map(plain, known)}
    bare = [text for text in texts if not is_list(text) and plain(text) not in whole]
    has_bars = any(re.search(BARS, text) for text in bare if text != BLANK)
    found = {text: list_items(text) if is_list(text) else split(text, BARS) for text in texts}
    found |= {text: [text] for text in texts if plain(text) in whole}
    alone = whole | {plain(name) for own in found.values() for name in own}
    has_commas = any("," in text for text in bare)
    # Beside a stronger separator, a comma or a space may be part of a name.
    by_commas = has_commas and not has_bars and not known
    by_spaces = not (has_commas or has_bars or known) and bool(_tag_lists(bare, SPACES))

    def parts(name: str) -> list[str]:
        pieces = split(name, SPACES if by_spaces or (known and "," not in name) else COMMAS)
        are_labels = [plain(piece) in (whole or alone) for piece in pieces]
        is_list_of_known = any(are_labels) if known and "," in name else all(are_labels)
        return pieces if plain(name) not in whole and (by_commas or by_spaces or is_list_of_known) else [name]

    found |= {text: [part for name in found[text] for part in parts(name)] for text in bare}
    if _are_flags([own for own in found.values() if own]):
        return {text: [str(n) for n, x in enumerate(own) if _flag(x)] for text, own in found.items()}
    return {text: [name for name in own if plain(name) not in ("", NONE)] for text, own in found.items()}


def has_fractions(names: Collection[str]) -> bool:
    """Return whether the names are measurements, as those of a regression with several outputs are."""
    return bool(names) and 2 * sum(bool(_FRACTION.fullmatch(name)) for name in names) > max(len(names), 20)


def spelt_out(texts: Sequence[str]) -> list[str]:
    """Return the cells with "" only for a sample that nobody has labelled.

    An empty cell says that no label applies, unless other cells say that in words, or all are empty.
    """
    different = set(texts)
    nones = {x for x in different if plain(x) == NONE or (is_list(x) and not list_items(x))}
    listed = {name for x in different if re.search("[;|,]", x) for name in split(x, "[;|,]")}  # such as NA
    gaps = {x for x in different - listed if plain(x) in GAPS}
    changes = dict.fromkeys(gaps, "") | dict.fromkeys(nones, EMPTY_LIST)
    if not nones and different - gaps:
        changes[""] = BLANK
    return [changes.get(text, text) for text in texts]


def _flag(text: str) -> float:
    return _FLAGS.get(spelling(text), np.nan)


def read_flags(cells: "pd.Series") -> tuple[Array, Array]:
    """Return each cell as 1, 0 or NaN, and whether it is neither a flag nor a gap."""
    from shiftune_models.io.cells import as_text  # slow to import

    codes, found = as_text(cells).factorize()
    values = np.array([_flag(text) for text in found])
    is_other = np.isnan(values) & np.array([plain(text) not in GAPS for text in found])
    return values[codes], is_other[codes]


def holds_flags(cells: "pd.Series") -> bool:
    return not read_flags(cells.head(100))[1].any() and not read_flags(cells)[1].any()


def from_flags(flags: Array, names: Sequence[str] = ()) -> list[str]:
    """Return a cell for each row of 0 and 1. A row with a NaN is not labelled, and gets `nan`.

    A row with a single 1 gets a plain name, so one-hot rows are classes.
    """
    names = names or [str(number) for number in range(flags.shape[1])]
    is_whole = ~np.isnan(flags).any(axis=1)
    rows, codes = np.unique(flags == 1, axis=0, return_inverse=True)
    write = "".join if (flags[is_whole].sum(axis=1) == 1).all() else _as_list
    texts = np.array([write([*compress(names, row)]) for row in rows], object)
    return np.where(is_whole, texts[codes.ravel()], "nan").tolist()


def as_flags(values: Any) -> Array | None:
    """Return a matrix of 0, 1 and NaN as floats, or None for anything else."""
    import pandas as pd  # slow to import

    with suppress(TypeError, ValueError):
        flags = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        flags = np.where(pd.isna(flags), np.nan, flags).astype(np.float64)
        if flags.ndim == 2 and flags.shape[1] > 1 and np.isin(flags[~np.isnan(flags)], (0, 1)).all():
            return flags
    return None


def is_flat_list(label: Any) -> bool:
    """Return whether one sample's label may list several: it holds plain values, and no rows or records."""
    items = label.tolist() if getattr(label, "ndim", None) == 1 else label
    return isinstance(items, _LISTS) and all(map(np.isscalar, items))


def as_cells(labels: Any, names: Sequence[str] = ()) -> Any:
    """Return labels in memory as a cell for each sample, if they hold several. Others stay as they are.

    `names` are those of a matrix's columns, or of the labels' numbers.
    """
    rows = labels
    if isinstance(labels, Collection) and getattr(labels, "ndim", 1) == 1:
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in labels]
    flags = as_flags(rows)
    if flags is not None:
        names = [*map(str, getattr(labels, "columns", names))]
        return from_flags(flags, names if len(names) == flags.shape[1] else ())
    if not isinstance(rows, list) or not _are_label_lists([row for row in rows if isinstance(row, _LISTS)]):
        return labels
    by_number = dict(enumerate(names))

    def cell(row: Collection[Any]) -> str:
        own = [str(by_number.get(item, item)) for item in row]
        return _as_list(own if isinstance(row, Sequence) else sorted(own))

    return [cell(row) if isinstance(row, _LISTS) else row for row in rows]


def _are_label_lists(lists: Sequence[Collection[Any]]) -> bool:
    """Return whether they list labels. As many numbers for each sample may be a box, or several outputs."""
    kinds, lengths = {type(item) for own in lists for item in own}, {*map(len, lists)}
    if not lengths - {1} or not all(issubclass(kind, str | int | np.integer) for kind in kinds):
        return False
    return len(lengths) > 1 or lengths == {0} or any(issubclass(kind, str) for kind in kinds)
