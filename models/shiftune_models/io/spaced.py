"""Tables whose cells are separated by spaces: single ones, runs of them, or columns that line up."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from shiftune_models.io.spellings import GAPS, NUMBER

_CELL = re.compile(r'"(?:[^"\\]|\\.|"")*+"(?!\S)|[^ \t\r\n]+')
_NUMBER = re.compile(rf"{NUMBER}|-?\d+,\d+", re.IGNORECASE)
_RULE = re.compile(r"[-=]{2}[-=+ ]*\s*")
_WITHIN_STAMP = re.compile(r"(?<=\d{4}-\d\d-\d\d) (?=\d\d:)")
_MOST_TITLES, _FEWEST_LINES = 4, 3


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _singly(line: str) -> list[str]:
    """Return the cells between single spaces. pandas writes a gap as an empty one."""
    return next(csv.reader([line], delimiter=" "), [])


def _unquoted(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return re.sub(r'[\\"]"', '"', cell[1:-1]) if is_quoted else cell


@dataclass(frozen=True)
class Spacing:
    width: int
    spans: tuple[tuple[int, int], ...] = ()  # where each column starts and ends, if they line up
    index_header: str = ""  # a header that has no name for the row numbers, as R writes it
    comment_header: str = ""  # the last comment above the table, where NumPy writes its header
    has_stamps: bool = False  # a date and its time of day are one cell

    def cells(self, line: str) -> list[str]:
        """Return a line's cells. A comment is one cell."""
        text = line.strip()
        if not text or _RULE.fullmatch(text):
            return []
        if text == self.comment_header and len(text[1:].split()) == self.width:
            return text[1:].split()
        if line.startswith("# "):
            return [text]
        text = _WITHIN_STAMP.sub("T", text) if self.has_stamps else text
        cells = [*map(_unquoted, _CELL.findall(text))] if '"' in text else text.split()
        if text == self.index_header:
            return ["", *cells]
        if self.spans and (len(cells) != self.width or "  " in line):
            return self._by_position(line) or (cells if len(cells) == self.width else [text])
        return _singly(line) if len(cells) < self.width == len(_singly(line)) else cells

    def _by_position(self, line: str) -> list[str]:
        columns: list[list[str]] = [[] for _ in self.spans]
        for word in _CELL.finditer(line):
            overlaps = [min(end, word.end()) - max(start, word.start()) for start, end in self.spans]
            if sum(overlap > 0 for overlap in overlaps) > 1:
                return []
            columns[overlaps.index(max(overlaps))].append(_unquoted(word[0]))
        return [" ".join(words) for words in columns]


def find_spacing(lines: Sequence[str]) -> Spacing | None:
    """Return how the first lines of a file make columns, unless they are prose or a lone column."""
    comments = ["", *takewhile(lambda line: line.startswith("# "), lines)]
    lines = [line for line in lines if not _RULE.fullmatch(line) and not line.startswith("# ")]
    starts = range(min(_MOST_TITLES, max(len(lines) - _FEWEST_LINES, 0)) + 1) if lines else ()
    for start in starts:
        body = lines[start:]
        for spacing in (_by_words(body), _by_spans(body)):
            if not spacing:
                continue
            rows = [row for row in map(spacing.cells, body) if len(row) == spacing.width]
            # Beneath a title are a header or rows of numbers. Beneath a lone name are cells such as 12 kg.
            is_numbers = spacing.width > 2 and all(_is_number(cell) for row in rows for cell in row)
            if not rows or (start and not _are_names(rows) and not is_numbers):
                continue
            if _is_table(rows, is_padded=any(re.search(r"\S(  |\t)", line) for line in body)):
                return replace(spacing, comment_header=comments[-1].strip())
    return None


def _are_names(rows: list[list[str]]) -> bool:
    return not any(map(_is_number, rows[0])) and any(map(_is_number, rows[-1]))


def _is_table(rows: list[list[str]], is_padded: bool) -> bool:
    """Return whether they have numbers or recurring categories. Short texts may have equally many words."""
    if len(rows) == 1:
        return 2 * sum(map(_is_number, rows[0])) >= len(rows[0])
    columns = list(zip(*rows[1:], strict=True))
    filled = ([cell for cell in column if cell.lower() not in GAPS] for column in columns)
    if any(cells and all(map(_is_number, cells)) for cells in filled):
        return True
    has_categories = any(1 < len(set(column)) <= len(column) / 3 for column in columns)
    is_named = all(name not in column for name, column in zip(rows[0], columns, strict=True))
    is_coded = all(len(set(column)) <= len(column) / 3 for column in columns)
    return has_categories and (is_padded or is_named or is_coded)


def count_words(line: str) -> int:
    """Return how many there are, with a quoted text as one."""
    return len(_CELL.findall(line))


def _by_words(lines: Sequence[str]) -> Spacing | None:
    counts = [*map(count_words, lines)]
    if min(counts) < max(counts) and {len(_singly(line)) for line in lines} == {max(counts)}:
        return Spacing(max(counts))
    width, count = Counter(counts[1:] or counts).most_common(1)[0]
    if width < 2 or count < 0.9 * (len(lines) - 1):
        return None
    aligned = _by_spans(lines)
    if counts[0] == width:
        # A name may have as many spaces in it as the cells beneath it, but only where columns are padded.
        may_join = any("  " in line.strip() for line in lines) and not any(map(_is_number, lines[0].split()))
        return aligned if aligned and (aligned.width == width or may_join) else Spacing(width)
    if not aligned and 1 < counts[0] == width - len(_WITHIN_STAMP.findall(lines[-1])):
        return Spacing(counts[0], has_stamps=True)
    names = [_CELL.findall(line)[0] for line in lines[1:]]
    is_index = all(re.fullmatch(r'\d+|".*"', name) for name in names) and len(set(names)) == len(names)
    if is_index and counts[0] == width - 1 > 1 and not aligned and _are_names([x.split() for x in lines]):
        return Spacing(width, index_header=lines[0].strip())
    return None


def _by_spans(lines: Sequence[str]) -> Spacing | None:
    """Find the columns between the places that are blank in every line."""
    if len(lines) < _FEWEST_LINES or any("\t" in line for line in lines):
        return None
    texts = [line.rstrip() for line in lines]
    length = max(map(len, texts))
    is_used = np.array([text.ljust(length) for text in texts]).view("U1").reshape(len(texts), -1) != " "
    edges = np.flatnonzero(np.diff(is_used.any(axis=0), prepend=False, append=False)).tolist()
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    has_index = all(text[slice(*spans[0])].strip().isdecimal() for text in texts[1:])
    number = int(has_index)
    while number < len(spans) and len(spans) > 1:
        own = is_used[:, slice(*spans[number])]
        before = spans[number][0] - spans[number - 1][1] if number > has_index else length
        after = spans[number + 1][0] - spans[number][1] if number + 1 < len(spans) else length
        if own[0].any() and (own[1:].any() or min(before, after) > 1):
            number += 1
        elif min(before, after) > 1:
            return None
        else:  # a part of a name or of a value that has a space in it
            number -= before < after
            spans[number : number + 2] = [(spans[number][0], spans[number + 1][1])]
    is_ragged = any("  " in text[start:end].strip() for text in texts for start, end in spans)
    return Spacing(len(spans), tuple(spans)) if len(spans) > 1 and not is_ragged else None
