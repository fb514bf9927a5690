"""Which of a table's rows is its header, if any, and which are its units and footnotes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.io.cells import as_text, has_digits, holds_lists, is_gap
from shiftune_models.io.numbers import is_known_unit, parse_numbers
from shiftune_models.io.spellings import GAPS, NUMBER, plain

_HEAD, _FEWEST_ROWS, _SENTENCE = 60, 10, 4
_VOTERS = 40  # the most columns that are asked whether a row is a header
_HEADER_WORDS = ("label", "class", "id", "path", "file", "filename")
_NAMING_WORDS = (*_HEADER_WORDS, "text", "target", "name", "date", "time", "image", "review", "comment")
_LIKE_A_UNIT = r"[(\[].*[)\]]|.*[/°%].*|\S{1,4}|(?i:float|int|double|real|num|cont).*"
FILE_NAME = r".*\.[A-Za-z]\w{1,4}"


def _is_number(cells: pd.Series) -> Array:
    return ~np.isnan(parse_numbers(cells).values)


def is_measured(cells: pd.Series) -> bool:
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


def is_header(first: pd.Series, rest: pd.DataFrame) -> bool | None:
    """Return whether a row of text names the columns beneath it, or is one more sample. None is a tie."""
    # Joined files repeat their header, though not as often as a sample may recur.
    is_copy = (rest == first).all(axis=1)
    is_common = is_copy.sum() > max(len(rest) / 10, 2)
    rest = rest[~is_copy]
    values = parse_numbers(first).values
    numbers = values[~np.isnan(values)]
    counted = first[first.str.isdecimal().to_numpy(bool)].tolist()
    is_counted = any(counted == [*map(str, range(n, n + len(numbers)))] for n in (0, 1))
    if is_counted and len(counted) >= (3 if counted == first.tolist() and counted[0] == "0" else 5):
        return True  # as pandas names columns
    if rest.empty:
        return False if (first.str.split().map(len) > _SENTENCE).any() else None
    votes, has_name = 0, False
    for place in np.unique(np.linspace(0, len(first) - 1, _VOTERS).round().astype(int)):
        value, cell, column = float(values[place]), first.iloc[place], rest.iloc[:, place]
        column = column[column != ""]
        if cell.lower() in GAPS or is_gap(column).all():
            continue
        is_number = not np.isnan(value)
        if not is_number and cell in column.array:
            votes += 2
        elif plain(cell) in _NAMING_WORDS or (is_measured(column) and not is_number):
            return True
        elif is_measured(column):
            votes += 1 if _is_like_numbers(cell, value, column) else -1
        elif cell.isdecimal() and not has_digits(column):
            return True
        else:
            vote = _is_like_texts(cell, column)
            votes += vote
            has_name = has_name or vote < 0
    steps = np.diff(numbers)
    is_scale = steps.tolist() == [1] or (len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0]))
    if is_scale and has_name:  # years, or wavelengths
        return True
    is_repeated = first[first != ""].duplicated().any()
    if votes > 0 or is_common or (is_repeated and len(numbers)) or (votes == 0 and (numbers % 1).any()):
        return False
    return True if votes else None


def _is_like_texts(cell: str, column: pd.Series) -> int:
    """Return 1 if the cell is like the column's, less than 0 if it is unlike them, and otherwise 0."""
    if cell in column.array or (re.fullmatch(FILE_NAME, cell) and column.str.fullmatch(FILE_NAME).all()):
        return 1
    is_prose = column.str.split().map(len).median() >= _SENTENCE
    if is_prose and re.fullmatch(r"\w+", cell):  # this outweighs a name that is a class too: message,spam
        return -2
    shapes = set(map(_shape, column))
    if all("0" in shape for shape in shapes) and len(shapes) <= 2:  # dates and ids
        return 1 if _shape(cell) in shapes else -1
    if 2 * column.nunique() <= len(column):
        return -1
    return int(is_prose and not cell.endswith(("?", ":")) and len(cell.split()) > _SENTENCE)


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", text))


def _is_like_numbers(cell: str, value: float, column: pd.Series) -> bool:
    values = parse_numbers(column).values
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST_ROWS:
        return not cell.isdecimal() or bool((values % 1 == 0).any())
    if cell.isdecimal() and (values % 1 != 0).all():
        return False
    return bool(values.min() - np.ptp(values) <= value <= values.max() + np.ptp(values))


def has_units_row(cells: pd.DataFrame, categories: Collection[str] = ()) -> bool:
    """Return whether the first row has units where the others have numbers, and nothing that they have."""
    if len(cells) < 3 or any(re.fullmatch(NUMBER, str(cell)) for cell in cells.iloc[0]):
        return False
    first, rest = as_text(cells.iloc[0]), cells.iloc[1:_HEAD]
    measured = [name for name in cells if is_measured(rest[name])]
    marks = first[measured]
    if marks.empty or _is_number(marks).any() or any(map(holds_lists, (rest[name] for name in measured))):
        return False
    others = first.drop(measured)
    others = others[~others.isin(("", "-"))]
    words = marks[~is_gap(marks)]
    if words.empty:
        return bool(others.empty and (marks == "-").any())
    for name, cell in others.items():
        column = as_text(cells[name].iloc[1:])
        usual = column[column != ""].head(_HEAD)
        if plain(cell) in categories or (column == cell).any() or _is_like_texts(cell, usual) > 0:
            return False
    if words.str.match(r"[<>≤≥~]").any():  # a reading beyond what the instrument can measure
        return False
    # A sample may have a word such as `pending` in place of each number.
    is_unit = words.str.fullmatch(_LIKE_A_UNIT) | words.map(is_known_unit).astype(bool)
    return bool(is_unit.any() or words.nunique() > 1 or (others.empty and len(words) == 1))


def footnote_rows(text: pd.DataFrame, categories: Collection[str] = ()) -> list[int]:
    """Return the lines of prose at the end that fill the first column alone, and are unlike its cells."""
    if min(text.shape) < 2 or any(text.iloc[-1, 1:].dropna()):
        return []
    rest = text.iloc[:, 1:]
    is_short = rest.isna().all(axis=1)
    is_alone = is_short | ((rest.fillna("") == "").all(axis=1) & (rest.shape[1] > 1))
    is_last = is_alone[::-1].astype(bool).cummin()[::-1]
    first = text.iloc[:, 0]
    usual, last = first[~is_alone], first[is_last]
    if usual.empty or last.empty:
        return []
    lengths = usual.str.split().map(len)
    is_prose = lengths.median() >= _SENTENCE
    most_words = 1 if is_measured(usual) else np.inf if is_prose else 2 * lengths.max() + 1
    # A blank line or a missing separator sets a note apart, but a text may lack its separator too.
    is_apart = pd.Series(np.diff(text.index, prepend=text.index[0]) > 1, text.index)[is_last].cummax()
    is_long = (last.str.split().map(len) > most_words) & (~last.str.istitle() | (most_words == 1))
    is_unlike = is_long | (is_short[is_last] & (is_apart | (not is_prose)))
    if not usual.str.contains(":").any():
        is_unlike |= last.str.contains(":") & (is_apart | (not is_prose))
    is_marked = last.str.contains(r"^[#`*]") & ~last.str[:1].isin(usual.str[:1].unique())
    is_note = is_marked | (last.str.contains(r"\D\s") & is_unlike)
    is_file = last.str.fullmatch(FILE_NAME) & (usual.str.fullmatch(FILE_NAME).mean() > 0.5)
    is_known = first.duplicated(keep=False)[is_last] | last.map(plain).isin(categories)
    return last.index[(is_note & ~is_file & ~is_known)[::-1].astype(bool).cummin()[::-1]].tolist()
