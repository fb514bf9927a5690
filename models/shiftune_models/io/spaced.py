"""Tables whose cells are separated by spaces: single ones, runs of them, or columns that line up."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from shiftune_models.io.spellings import GAPS, NUMBER

_WORD = re.compile(r'"(?:[^"\\]|\\.|"")*+"(?!\S)|[^ \t\r\n]+')  # a quoted text is one
_WORD_OR_STAMP = re.compile(rf"\d{{4}}-\d\d-\d\d \d\d:\S+|{_WORD.pattern}")
_RULE = re.compile(r"[-=]{2}[-=+ ]*\s*")
_MOST_TITLES = 4
_FEWEST_LINES = 3
_is_number = re.compile(rf"{NUMBER}|-?\d+,\d+", re.IGNORECASE).fullmatch


@dataclass(frozen=True)
class Spacing:
    """One way of cutting lines into `width` cells."""

    width: int
    spans: Sequence[tuple[int, int]] = ()  # where each column starts and ends, if they line up
    word: re.Pattern[str] = _WORD
    headers: dict[str, list[str]] = field(default_factory=dict)  # the names in lines that break the rule

    def cells(self, line: str) -> list[str]:
        """Return a line's cells. A comment is one cell."""
        text = line.strip()
        if text in self.headers:
            return self.headers[text]
        if not text or _RULE.fullmatch(text):
            return []
        if line.startswith("# "):
            return [text]
        is_plain = self.word is _WORD and '"' not in text
        cells = text.split() if is_plain else [*map(_unquoted, self.word.findall(text))]
        if self.spans and (len(cells) != self.width or "  " in line):
            return self._by_position(line) or (cells if len(cells) == self.width else [text])
        return _singly(line) if len(cells) < self.width == len(_singly(line)) else cells

    def _by_position(self, line: str) -> list[str]:
        columns: list[list[str]] = [[] for _ in self.spans]
        for word in _WORD.finditer(line):
            overlaps = [min(end, word.end()) - max(start, word.start()) for start, end in self.spans]
            if sum(overlap > 0 for overlap in overlaps) > 1:
                return []
            columns[overlaps.index(max(overlaps))].append(_unquoted(word[0]))
        return [" ".join(words) for words in columns]


def _singly(line: str) -> list[str]:
    """Return the cells between single spaces. pandas writes a gap as an empty one."""
    return next(csv.reader([line], delimiter=" "), [])


def _unquoted(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return re.sub(r'[\\"]"', '"', cell[1:-1]) if is_quoted else cell


def find_spacing(lines: Sequence[str], separators: str) -> Spacing | None:
    """Return how the first lines of a file make columns, unless they are prose or have another separator."""
    if _have_separator(lines, separators):
        return None
    comment = ["", *takewhile(lambda line: line.startswith("# "), lines)][-1].strip()
    lines = [line for line in lines if not _RULE.fullmatch(line) and not line.startswith("# ")]
    for titles in range(min(_MOST_TITLES, max(len(lines) - _FEWEST_LINES, 0)) + 1) if lines else ():
        body = lines[titles:]
        is_padded = any(re.search(r"\S(  |\t)", line) for line in body)
        for spacing in _spacings(body):
            rows = [row for row in map(spacing.cells, body) if len(row) == spacing.width > 1]
            if len(spacing.cells(body[0])) != spacing.width or len(rows) - 1 < 0.9 * (len(body) - 1):
                continue
            # Beneath a title are a header or rows of numbers. Beneath a lone name are cells such as 12 kg.
            is_numbers = spacing.width > 2 and all(_is_number(cell) for row in rows for cell in row)
            if (not titles or is_numbers or _have_header(rows)) and _is_table(rows, is_padded):
                if len(comment[1:].split()) == spacing.width:  # NumPy writes its header as a comment
                    spacing.headers[comment] = comment[1:].split()
                return spacing
    return None


def _have_separator(lines: Sequence[str], separators: str) -> bool:
    # Between spaces, a comma can only be a decimal mark or be within quotes.
    unquoted = re.sub(r'(?<!\S)"[^"\n]*"(?!\S)|(?<!\S)-?\d+,\d+(?!\S)|(?m:^#.*)', "", "".join(lines))
    usual = [mark for mark in separators if 2 * sum(mark in x for x in unquoted.split("\n")) >= len(lines)]
    if usual != ["\t"]:
        return bool(usual)
    # Tabs may only line the columns up, as spaces do.
    has_runs = 2 * sum(bool(re.search(r"\S  +\S", line)) for line in lines) > len(lines)
    is_uneven = len({line.count("\t") for line in lines}) > 1
    return not (has_runs or is_uneven) or len({len(_WORD.findall(line)) for line in lines}) > 1


def _spacings(lines: Sequence[str]) -> Iterator[Spacing]:
    """Yield the ways in which the lines might be cut, the likeliest first."""
    names, *rows = words = [_WORD.findall(line) for line in lines]
    widest = max(map(len, words))
    if min(map(len, words)) < widest and all(len(_singly(line)) == widest for line in lines):
        yield Spacing(widest)
    spans = _spans(lines)
    # A name may have as many spaces in it as the cells beneath it, but only where columns are padded.
    may_join = any("  " in line.strip() for line in lines) and not any(map(_is_number, names))
    if spans and (may_join or len(spans) == len(names)):
        yield Spacing(len(spans), spans)
    yield Spacing(len(names))
    yield Spacing(len(spans), spans) if spans else Spacing(len(names), word=_WORD_OR_STAMP)
    row_names = {row[0] for row in rows if re.fullmatch(r'\d+|".*"', row[0])}
    if len(row_names) == len(rows) and len(names) > 1 and not spans and _have_header(words):
        yield Spacing(len(names) + 1, headers={lines[0].strip(): ["", *map(_unquoted, names)]})  # as R writes


def _have_header(rows: list[list[str]]) -> bool:
    return not any(map(_is_number, rows[0])) and any(map(_is_number, rows[-1]))


def _is_table(rows: list[list[str]], is_padded: bool) -> bool:
    """Return whether they have numbers or recurring categories. Short texts may have equally many words."""
    if len(rows) == 1:
        return 2 * sum(bool(_is_number(cell)) for cell in rows[0]) >= len(rows[0])
    columns = list(zip(*rows[1:], strict=True))
    filled = ([cell for cell in column if cell.lower() not in GAPS] for column in columns)
    if any(cells and all(map(_is_number, cells)) for cells in filled):
        return True
    has_categories = any(1 < len(set(column)) <= len(column) / 3 for column in columns)
    is_named = all(name not in column for name, column in zip(rows[0], columns, strict=True))
    is_coded = all(len(set(column)) <= len(column) / 3 for column in columns)
    return has_categories and (is_padded or is_named or is_coded)


def _spans(lines: Sequence[str]) -> list[tuple[int, int]]:
    """Return the columns between the places that are blank in every line, if there are several."""
    if len(lines) < _FEWEST_LINES or any("\t" in line for line in lines):
        return []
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
            return []
        else:  # it is a part of a name or of a value that has a space in it
            number -= before < after
            spans[number : number + 2] = [(spans[number][0], spans[number + 1][1])]
    is_ragged = any("  " in text[start:end].strip() for text in texts for start, end in spans)
    return spans if len(spans) > 1 and not is_ragged else []
