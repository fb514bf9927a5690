"""Which of a table's rows is its header, and which are no samples: units, totals and footnotes."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.io.cells import as_text, holds_lists, is_gap
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.spellings import NUMBER, plain

_HEAD, _FEWEST_ROWS, _FEWEST_TERMS, _FEWEST_NAMES = 60, 4, 3, 10
_HEADER_WORDS = ("label", "class", "id", "path", "file", "filename")
_TOTAL = r"(?:.* )?(?:sub-? ?)?totals?:?|totals? .*|(?:sum|summe|gesamt\w*|average|avg|mean):?"
FILE_NAME = r".*\.[A-Za-z]\w{1,4}"


def _is_number(cells: pd.Series) -> Array:
    return ~np.isnan(parse_numbers(cells).values)


def _is_measured(cells: pd.Series) -> bool:
    cells = cells.head(_HEAD)
    return holds_lists(cells) or bool(2 * _is_number(cells).sum() > (~is_gap(cells)).sum())


def find_header(text: pd.DataFrame, names: Sequence[str]) -> int | None:
    """Its row. A title fills fewer cells. Given `names`, it is the first row that has them."""
    rows = {
        number: [plain(x) for x in row]
        for number, row in zip(text.index, text.head(_HEAD).to_numpy(object).tolist(), strict=False)
    }
    rows = {number: row for number, row in rows.items() if any(row)}
    if names or not rows:
        return next((number for number, row in rows.items() if {*names} <= {*row}), None)
    # pandas and R leave the first column without a name.
    widths = {number: 1 + sum(map(bool, row[1:])) for number, row in rows.items()}
    usual = np.quantile(list(widths.values()), 0.75, method="higher")
    wide = [n for n, row in rows.items() if widths[n] >= usual and 2 * len({*row}) > widths[n]] or list(rows)
    words = Counter(cell for row in rows.values() for cell in row if cell in _HEADER_WORDS)
    naming = [number for number in wide[:10] if _holds_names(number, rows)]
    for number in (n for n in rows if n <= wide[0] or n in naming):
        is_named = any(words[cell] == 1 or (words[cell] and number == wide[0]) for cell in rows[number])
        if is_named and widths[number] >= max(usual - 1, min(usual, 3)):
            return int(number)
    above = max((number for number in rows if number < wide[0]), default=None)
    is_data = any(re.fullmatch(NUMBER, cell) for cell in rows[wide[0]])
    if is_data and len(wide) > 2 and wide[1] in naming and wide[2] not in naming:  # a title with a year
        return int(wide[1])
    return int(above if above and is_data and widths[above] >= max(usual - 2, 2) else wide[0])


def _holds_names(number: int, rows: dict[int, list[str]]) -> bool:
    """A sample has a number, or shares a value with a later one."""
    later = [row for other, row in rows.items() if other > number and row != rows[number]]
    return not any(
        re.fullmatch(NUMBER, cell) or any(row[column] == cell for row in later)
        for column, cell in enumerate(rows[number])
        if cell
    )


def has_units_row(cells: pd.DataFrame, categories: Collection[str] = ()) -> bool:
    """Whether the first row has words where the others have numbers, and nothing that they have."""
    first, rest = as_text(cells.iloc[0]) if len(cells) else None, cells.iloc[1:_HEAD]
    if first is None or len(rest) < 2 or first.str.fullmatch(NUMBER).any():
        return False
    measured = [name for name in cells if _is_measured(rest[name])]
    marks = first[measured]
    if marks.empty or _is_number(marks).any() or any(map(holds_lists, (rest[name] for name in measured))):
        return False
    others = first.drop(measured)
    others = others[~others.isin(("", "-"))]
    is_sample = any((as_text(cells[name].iloc[1:]) == cell).any() for name, cell in others.items())
    is_sample = is_sample or any(plain(cell) in categories for cell in others)
    return not is_sample and bool(not is_gap(marks).all() or (others.empty and (marks == "-").any()))


def footnote_rows(text: pd.DataFrame, categories: Collection[str] = ()) -> list[int]:
    """Lines of prose at the end, in the first column alone, and unlike that column's other cells."""
    rest = text.iloc[:, 1:]
    if rest.empty or (rest.iloc[-1].fillna("") != "").any():
        return []
    is_short = rest.isna().all(axis=1)
    is_alone = is_short | ((rest.fillna("") == "").all(axis=1) & (rest.shape[1] > 1))
    first = text.iloc[:, 0]
    usual = first[~is_alone].head(_HEAD)
    if usual.empty:
        return []
    most_words = 1 if _is_measured(usual) else usual.str.split().map(len).max() + 1
    is_unlike = is_short | (first.str.split().map(len) > most_words) | first.str.contains(":")
    is_note = first.str.contains(r"^[#`*]") | (first.str.contains(r"\D\s") & is_unlike)
    is_file = first.str.fullmatch(FILE_NAME) & (usual.str.fullmatch(FILE_NAME).mean() > 0.5)
    is_known = first.duplicated(keep=False) | first.map(plain).isin(categories)
    return text.index[(is_alone & is_note & ~is_file & ~is_known)[::-1].astype(bool).cummin()[::-1]].tolist()


def total_rows(cells: pd.DataFrame, categories: Collection[str] = ()) -> list[int]:
    """The word alone is not enough, since `total` may be a category."""
    if len(cells) < _FEWEST_ROWS or (cells.shape[1] == 1 and not _is_measured(cells.iloc[:, 0])):
        return []
    last = int(cells.index[-1])
    found = {last} if all(_are_sums(cells, last)) and sum(_are_sums(cells, last)) > 1 else set()
    texts = {name: as_text(x) for name, x in cells.items() if x.dtype.kind == "O" and not holds_lists(x)}
    every = pd.concat([pd.Series(dtype="string"), *texts.values()], ignore_index=True)  # for one search
    has_word = every.str.fullmatch(_TOTAL, case=False).to_numpy(bool).reshape(len(texts), len(cells))
    for (name, text), own in zip(texts.items(), has_word, strict=True):
        rows = cells.index[own]
        if not 0 < 2 * own.sum() <= len(own) or text[rows].map(plain).isin(categories).any():
            continue
        rest = cells.drop(rows).head(10 * _HEAD)
        is_foreign = _is_measured(rest[name]) or (len(rest) >= _FEWEST_NAMES and text.drop(rows).is_unique)
        filled = [x for x in rest if x != name and not _is_measured(rest[x]) and is_gap(rest[x]).mean() < 0.1]
        blanks = cells.loc[rows, filled].apply(is_gap).sum(axis=1).reindex(rows, fill_value=0)
        are_blank = filled and (blanks == len(filled)).all()
        for row in rows if is_foreign or are_blank else rows.intersection(cells.index[-3:]):
            is_last, is_single = row in cells.index[-3:], (text == text[row]).sum() == 1
            is_blank = are_blank or (is_last and is_single and filled and blanks[row] == len(filled))
            is_apart = is_foreign and (
                blanks[row] or (is_last and " " not in text[row].lower().removeprefix("grand "))
            )
            if is_blank or is_apart or (is_last and any(_are_sums(cells.drop(rows.drop(row)), row))):
                found.add(int(row))
    return sorted(found)


def _are_sums(cells: pd.DataFrame, row: int) -> Iterator[bool]:
    """For each of the row's numbers, whether it adds up its column. Among few, that happens by chance."""
    own = cells.loc[row].map(lambda cell: cell if np.ndim(cell) == 0 else None).astype(object)
    for name, value in zip(cells, np.nan_to_num(parse_numbers(own).values), strict=True):
        if value:
            terms = np.nan_to_num(parse_numbers(cells[name]).values)
            is_telling = np.count_nonzero(terms) > _FEWEST_TERMS and (
                len(terms) > _FEWEST_NAMES or value > 99
            )
            yield bool(is_telling and math.isclose(2 * value, terms.sum(), rel_tol=1e-4))
