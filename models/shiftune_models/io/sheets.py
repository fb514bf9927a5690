"""The one reader of tables: delimited text, Excel, Parquet and JSON Lines. Cells stay as they were typed."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from shiftune_models.errors import InputError, first_words, listed
from shiftune_models.io.cells import as_text, holds_lists
from shiftune_models.io.csv_output import is_predictions, restored
from shiftune_models.io.frames import PARQUET, json_frames, parquet_frames, parquet_parts
from shiftune_models.io.grids import text_grids
from shiftune_models.io.layout import FILE_NAME, find_header, footnote_rows, has_units_row, is_header
from shiftune_models.io.limits import MAX_COLUMNS, too_wide
from shiftune_models.io.numbers import decimal_mark
from shiftune_models.io.spellings import NUMBER, bare, differ_as_symbols, differ_in_prefix, plain
from shiftune_models.io.totals import Totals
from shiftune_models.io.workbooks import workbook_grid

logger = logging.getLogger(__name__)

_EXCEL, _PACKED = (".xlsx", ".xlsm"), (".gz", ".bz2", ".zst")
_GLANCED_CELLS = 3000
_CSV, _JSON_LINES, PLAIN_TEXT = (
    tuple(text + packed for text in own for packed in ("", *_PACKED))
    for own in ((".csv", ".tsv", ".tab", ".dat", ".data", ".prn"), (".jsonl", ".ndjson"), (".txt",))
)
_SUFFIXES = (*_EXCEL, *PARQUET, *_CSV, *_JSON_LINES)


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # indexed by the row numbers that messages give
    positions: pd.Series | None = None  # by those: each one's place among the user's rows, from 0
    decimal: str | None = None  # the mark that its numbers show
    has_header: bool | None = True  # None if its first row, which gives the names, could be a sample
    expected: tuple[str, ...] = ()  # the source's columns

    def find(self, name: str | None) -> str | None:
        """The column's name as this file spells it."""
        if name is None or name in self.cells:
            return name
        taken = set(self.expected) if name in self.expected else ()  # where the source has both, t is not T
        for key in (plain, bare):
            alike = (own for own in self.cells if key(own) == key(name) and own not in taken)
            found = [own for own in alike if not differ_in_prefix(own, name)]
            if len(found) == 1:
                return found[0]
        return None

    def column(self, name: str, cure: str = "Add it, or correct its name.") -> pd.Series:
        if (own := self.find(name)) is None:
            known = difflib.get_close_matches(name, list(self.cells), 10, 0)
            more = f" and {rest} more" if (rest := self.cells.shape[1] - len(known)) else ""
            raise InputError(
                f"{self.path} has no column {name!r}. {cure} Its header has {listed(known)}{more}."
            )
        return self.cells[own]

    def filled(self, name: str, problem: str) -> pd.Series:
        text = as_text(self.column(name))
        self.refuse(text, text == "", problem)
        return text

    def refuse(self, cells: pd.Series, wrong: Any, problem: str) -> None:
        """If any of a column's cells is `wrong`, name the first."""
        if wrong.any():
            first = as_text(cells[wrong].head(1))
            shown = f"{first.iloc[0]!r:.80}" if first.iloc[0] else "an empty cell"
            raise InputError(f"{self.path}, row {first.index[0]}, column {cells.name!r}: {shown} {problem}")


@dataclass(frozen=True)
class Known:
    """What a model knows of its tables. It settles what a few rows leave in doubt."""

    numbers: frozenset[str] | None = None  # the `bare` names of its columns of numbers
    categories: frozenset[str] = frozenset()  # `plain`
    names: frozenset[str] = frozenset()  # `bare`, of the columns that have a role, such as the label
    headers: tuple[tuple[str, ...], ...] = ()  # that a file without one may stand for, the fullest first


_NOTHING = Known()


def is_sheet(path: Path) -> bool:
    return bool(parquet_parts(path)) if path.is_dir() else path.name.lower().endswith(_SUFFIXES)


def read_pages(
    path: Path, sheet: str | None = None, names: Sequence[str] = (), known: Known = _NOTHING
) -> Iterator[Sheet]:
    """A file's rows, some thousands at a time. Given `names`, only those columns are read."""
    totals = Totals((page.cells for page in _pages(path, sheet, names, known)), known.categories)
    count, expected = 0, known.headers[0] if known.headers else ()
    try:
        pages = chain(_pages(path, sheet, names, known), [None])
        for number, (page, following) in enumerate(pairwise(pages)):
            assert page is not None
            rows = [] if names else totals.rows(number, page.cells, page.decimal or ".", following is None)
            cells = _without(path, page.cells, rows, "totals")
            count += len(cells)
            if len(cells):
                yield replace(page, cells=cells, expected=expected)
    except InputError:
        raise
    except Exception as error:  # each format's library raises its own
        raise InputError(f"Cannot read {path}: {first_words(error)}. Save it again, or as CSV.") from error
    if not count:
        raise InputError(f"{path} has no rows. Give a header, and a row for each sample.")


def _pages(path: Path, sheet: str | None, names: Sequence[str], known: Known) -> Iterator[Sheet]:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in PARQUET:
        pages = _frame_pages(path, parquet_frames(path), known)
    elif path.name.lower().endswith(_JSON_LINES):
        pages = _frame_pages(path, json_frames(path), known)
    else:
        grids = iter([workbook_grid(path, sheet)]) if suffix in _EXCEL else text_grids(path, known.headers)
        pages = _under_header(path, grids, names, known)
    return (page for page in pages if len(page.cells))


def read_sheet(
    path: Path, sheet: str | None = None, names: Sequence[str] = (), known: Known = _NOTHING
) -> Sheet:
    pages = list(read_pages(path, sheet, names, known))
    cells, positions = (pd.concat([getattr(page, x) for page in pages]) for x in ("cells", "positions"))
    return replace(pages[0], cells=cells, positions=positions)


def _without(path: Path, cells: pd.DataFrame, rows: Sequence[int], what: str) -> pd.DataFrame:
    if rows:
        logger.warning("%s, row %s: passed over as %s.", path, listed(sorted(rows)), what)
    return cells.drop(rows) if rows else cells


def frame_sheet(frame: pd.DataFrame, path: Path, start: int = 0) -> Sheet:
    """Of a table that knows its own header. Rows count from 1."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    names = [str(name).strip() for name in frame.columns]
    _check_names(path, names)
    rows = pd.RangeIndex(start + 1, start + 1 + len(frame))
    return Sheet(path, frame.set_axis(names, axis=1).set_axis(rows), pd.Series(rows - 1, rows))


def _frame_pages(path: Path, frames: Iterator[pd.DataFrame], known: Known) -> Iterator[Sheet]:
    start = 0
    for frame in frames:
        nested = [name for name, cells in frame.items() if _is_nested(cells)]
        page = frame_sheet(frame.assign(**{name: as_text(frame[name]) for name in nested}), path, start)
        units = [1] if not start and has_units_row(page.cells, known.categories) else []
        shown = _decimal_of(page.cells, "", known)
        yield replace(page, cells=_without(path, page.cells, units, "units"), decimal=shown)
        start += len(frame)


def _is_nested(cells: pd.Series) -> bool:
    """Lists of words, and records."""
    first = next(iter(cells.dropna()), None) if cells.dtype == object else None
    return not isinstance(first, Hashable) and not holds_lists(cells)


def _decimal_of(cells: pd.DataFrame, separator: str, known: Known) -> str | None:
    head = cells.head(_GLANCED_CELLS // (cells.shape[1] + 1) + 1).to_numpy(object).T
    columns = [
        [cell for cell in column if isinstance(cell, str)]
        for name, column in zip(cells, head, strict=True)
        if known.numbers is None or bare(name) in known.numbers
    ]
    if separator == "," and not any("," in cell for column in columns for cell in column):
        return "."
    return decimal_mark(columns, {",": ",", ";": "."}.get(separator))


def _under_header(
    path: Path, grids: Iterator[pd.DataFrame], names: Sequence[str], known: Known
) -> Iterator[Sheet]:
    first = next(grids)
    has_header: bool | None
    head = _text_of(first.head(200))
    top = find_header(head.fillna(""), names)
    if top is None and names and len(head):  # it has just those columns, or lacks one of their names
        header = head.iloc[0].dropna()
        if len(header) != len(names) or is_header(header, head.iloc[1:][header.index].fillna("")):
            raise InputError(f"{path} has no header with the names {listed(names)}. Add or correct it.")
        top, header, has_header = 0, pd.Series(names), False
    elif top is None:
        return
    else:
        header = head.loc[top].dropna()
        has_header = True if names else _has_header(head.loc[top:], known)
        if has_header is False:
            top, header = _first_sample(head, top) - 1, _missing_header(path, head.loc[top:], known)
    start, decimal = 0, None
    named = header[header.map(plain).isin(names) if names else header != ""]
    _check_names(path, list(named))
    for grid in chain([first.loc[top + 1 :]], grids):
        text = _text_of(grid).reindex(columns=grid.columns.union(header.index))
        filled = (text.fillna("") != "").to_numpy(bool)
        repeats = text.index[(text[named.index[0]] == named.iloc[0]).fillna(False)]  # joined files have them
        repeats = repeats if len(named) > 1 else repeats[:0]  # a lone text may equal its column's name
        repeats = [row for row in repeats if text.loc[row, named.index].fillna("").tolist() == list(named)]
        text = text[filled.any(axis=1)].drop(repeats)
        text = _without(path, text, [] if names else footnote_rows(text, known.categories), "footnotes")
        _check_cells(path, text, header, bool(names))
        cells = (grid if "separator" not in grid.attrs else text).loc[text.index, named.index]
        cells = cells.fillna("").set_axis(list(named), axis=1)
        if "separator" in grid.attrs and (names or is_predictions(list(named))):  # we may have written it
            cells = cells.apply(lambda column: pd.Series(restored(column.tolist()), column.index, "string"))
        counted = grid.index
        may_have_units = not start and not names and has_header is not False
        if may_have_units and has_units_row(cells, known.categories):  # they belong to the header
            counted = counted.drop(cells.index[0])
            cells = _without(path, cells, [int(cells.index[0])], "units")
        decimal = decimal or _decimal_of(cells, grid.attrs.get("separator", ""), known)
        yield Sheet(path, cells, pd.Series(range(start, start + len(counted)), counted), decimal, has_header)
        start += len(counted)


def numbered_names(count: int) -> tuple[str, ...]:
    """Return the names of the columns of a file that has no header."""
    return tuple(f"column_{number}" for number in range(1, count + 1))


def _has_header(rows: pd.DataFrame, known: Known) -> bool | None:
    first = rows.iloc[0].dropna()
    expected = known.headers[0] if known.headers else ()
    own, names = {*map(bare, first)}, {*map(bare, expected), *(known.numbers or ())}
    shared = own & names
    if own & known.names or (shared and 2 * len(shared) >= min(len(first), len(names))):
        return True
    found = is_header(first, rows.iloc[1:][first.index].fillna(""))
    if found is None and expected and not shared:
        has_numbers = first.str.fullmatch(NUMBER).any()
        return False if has_numbers or expected == numbered_names(len(expected)) else None
    return found


def _first_sample(head: pd.DataFrame, top: int) -> int:
    """Return the row at which a table without a header starts. Rows with gaps may look like titles."""
    rest = head.loc[top:].dropna(axis=1, how="all")
    for number, row in head.loc[: top - 1, rest.columns][::-1].iterrows():
        is_title = row.isna().any() or ((row != "").any() and is_header(row, rest.fillna("")))
        if is_title:
            break
        top = int(number)
    return top


def counts_rows(cells: pd.Series) -> bool:
    return len(cells) > 2 and as_text(cells).tolist() == [*map(str, range(len(cells)))]


def _missing_header(path: Path, rows: pd.DataFrame, known: Known) -> pd.Series:
    first = rows.iloc[0].dropna()
    is_used = (rows[first.index].fillna("") != "").any().to_numpy()
    start, end = is_used.argmax(), len(is_used) - is_used[::-1].argmax()
    # Empty columns at the sides are a sheet's margin or a closing separator, unless they are expected.
    spans = [(0, len(first)), (0, len(first) - 1), (start, end)]
    if known.headers and counts_rows(rows[first.index[0]]) and bare(known.headers[0][0]) not in known.names:
        spans.insert(0, (1, len(first)))  # pandas has saved its index
    for left, right in spans:
        names = next((names for names in known.headers if len(names) == right - left), None)
        if names and right >= end:
            return pd.Series(names, first.index[left:right]).reindex(first.index, fill_value="")
    if known.headers:
        raise InputError(
            f"{path} has no header, and its {end - start} columns do not match the source's "
            f"{len(known.headers[0])}, with or without the label. Add a first row that names them."
        )
    return pd.Series(numbered_names(end - start), first.index[start:end]).reindex(first.index, fill_value="")


def _text_of(grid: pd.DataFrame) -> pd.DataFrame:
    return grid if "separator" in grid.attrs else grid.apply(as_text)


def _check_cells(path: Path, text: pd.DataFrame, header: pd.Series, may_differ: bool) -> None:
    beyond = (text.iloc[:, len(header) :].fillna("") != "").any(axis=1)
    short = text.iloc[:, header.index[header != ""][-1]].isna() & (not may_differ)
    if short.any():  # a list of files may leave out a label
        short &= ~(text.iloc[:, 1].isna() & text.iloc[:, 0].str.fullmatch(FILE_NAME))
    if (wrong := beyond | short).any():
        row = wrong.idxmax()
        raise InputError(
            f"{path}, line {row}: it has {text.loc[row].count()} cells, and the header {len(header)}. "
            "Give each row a cell for every column, with quotes around one that holds the separator."
        )
    unnamed = [n for n in header.index[header == ""] if n and (text[n].fillna("") != "").any()]
    if unnamed and not may_differ:  # pandas and R save their row numbers in a nameless first column
        raise InputError(
            f"{path}, row {header.name}: column {unnamed[-1] + 1} has no name. Name or delete it."
        )


def _check_names(path: Path, names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise too_wide(path)
    seen = defaultdict[str, list[str]](list)
    for name in names:
        alike = seen[plain(name)]
        if not all(differ_as_symbols(name, other) for other in alike):
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
        alike.append(name)
