"""The one reader of tables: delimited text, Excel, Parquet and JSON Lines. Cells stay as they were typed."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, first_words, listed
from shiftune_models.io.cells import as_text, cell_text, holds_lists
from shiftune_models.io.csv_output import is_predictions, restored
from shiftune_models.io.frames import (
    PARQUET,
    as_objects,
    holds_arrow_nests,
    json_frames,
    parquet_frames,
    parquet_parts,
)
from shiftune_models.io.grids import MAX_COLUMNS, PAGE_ROWS, text_grids, too_wide
from shiftune_models.io.headers import FILE_NAME, Header, Known, find_header, header_with
from shiftune_models.io.non_samples import Totals, footnote_rows, has_units_row
from shiftune_models.io.numbers import decimal_mark
from shiftune_models.io.spellings import bare, differ_as_symbols, differ_in_prefix, plain
from shiftune_models.io.workbooks import workbook_grid

logger = logging.getLogger(__name__)

_EXCEL = (".xlsx", ".xlsm")
_CSV, _JSON_LINES, PLAIN_TEXT = (
    tuple(suffix + packing for suffix in suffixes for packing in ("", ".gz", ".bz2", ".zst"))
    for suffixes in ((".csv", ".tsv", ".tab", ".dat", ".data", ".prn"), (".jsonl", ".ndjson"), (".txt",))
)
_SUFFIXES = (*_EXCEL, *PARQUET, *_CSV, *_JSON_LINES)
_GLANCED_CELLS = 3000
_FEW_ROWS = 16
_NOTHING = Known()


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # indexed by the row numbers that messages give
    positions: pd.Series | None = None  # of each row among the user's rows, counted from 0
    decimal: str | None = None  # the mark that its numbers show
    has_header: bool | None = True  # None if its first row, which gives the names, could be a sample
    expected: tuple[str, ...] = ()  # the source's columns
    parsed: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # Its readers share these.

    def part(self, rows: slice) -> "Sheet":
        every = range(len(self.cells))
        return self if every[rows] == every else replace(self, cells=self.cells.iloc[rows])

    @cached_property
    def row_positions(self) -> list[int]:
        """Return the `positions` of the rows that it has."""
        assert self.positions is not None
        is_whole = self.positions.index.equals(self.cells.index)
        return (self.positions if is_whole else self.positions[self.cells.index]).tolist()

    def find(self, name: str | None) -> str | None:
        """Return the column's name as this file spells it."""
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
        own = self.find(name)
        if own is None:
            nearest = difflib.get_close_matches(name, list(self.cells), MAX_COLUMNS, 0)
            raise InputError(f"{self.path} has no column {name!r}. {cure} Its header has {listed(nearest)}.")
        return self.cells[own]

    @cached_property
    def types(self) -> dict[str, Any]:
        return dict(zip(self.cells.columns.tolist(), self.cells.dtypes.tolist(), strict=True))

    @cached_property
    def _few_cells(self) -> dict[str, Array]:
        """Return each column of a short sheet as objects. A series would cost more than all of its cells."""
        is_short = len(self.cells) <= _FEW_ROWS
        return dict(zip(self.types, self.cells.to_numpy(object).T, strict=True)) if is_short else {}

    def plain_numbers(self, name: str) -> Array | None:
        """Return the column if it holds NumPy's numbers, which need no parsing."""
        kind = self.types.get(name)
        if not (isinstance(kind, np.dtype) and kind.kind in "fiu"):
            return None
        return self._few_cells[name] if self._few_cells else self.cells[name].to_numpy()

    def texts(self, name: str) -> tuple[Array, list[str]]:
        """Return the number of each cell's text, and those texts, which may repeat. See `as_text`."""
        if name in self._few_cells:
            cells = self._few_cells[name]
            numbers = np.where(pd.isna(cells), -1, np.arange(len(cells)))
        else:
            column = self.column(name)
            own = as_text(column) if column.dtype == object else column  # To `factorize`, 1 is True.
            numbers, distinct = own.array.factorize()
            cells = distinct.astype(object)
        return numbers, [*map(cell_text, cells), ""]  # A missing cell has the number -1.

    def filled(self, name: str, problem: str) -> pd.Series:
        text = as_text(self.column(name))
        self.refuse(text, text == "", problem)
        return text

    def refuse(self, cells: pd.Series, wrong: Any, problem: str) -> None:
        """Raise an error that names the first cell that is `wrong`, if there is one."""
        if wrong.any():
            first = as_text(cells[wrong].head(1))
            shown = f"{first.iloc[0]!r:.80}" if first.iloc[0] else "an empty cell"
            raise InputError(f"{self.path}, row {first.index[0]}, column {cells.name!r}: {shown} {problem}")


def is_sheet(path: Path) -> bool:
    return bool(parquet_parts(path)) if path.is_dir() else path.name.lower().endswith(_SUFFIXES)


def read_sheet(
    path: Path, sheet: str | None = None, names: Sequence[str] = (), known: Known = _NOTHING
) -> Sheet:
    pages = list(read_pages(path, sheet, names, known))
    cells = pd.concat([page.cells for page in pages])
    return replace(pages[0], cells=cells, positions=pd.concat([page.positions for page in pages]))


def read_pages(
    path: Path, sheet: str | None = None, names: Sequence[str] = (), known: Known = _NOTHING
) -> Iterator[Sheet]:
    """Yield a file's samples, some thousands at a time. Given `names`, only those columns are read."""
    return _samples_on(path, lambda: _pages(path, sheet, names, known), names, known)


def frame_pages(frame: pd.DataFrame, path: Path, known: Known) -> Iterator[Sheet]:
    """Yield a data frame's samples, just as `read_pages` would once it was saved."""

    def pages() -> Iterator[Sheet]:
        whole = typed_sheet(frame, path)
        for start in range(0, len(frame), PAGE_ROWS):
            yield _typed_page(whole.part(slice(start, start + PAGE_ROWS)), not start, known)

    return _samples_on(path, pages, (), known)


def _samples_on(
    path: Path, read: Callable[[], Iterator[Sheet]], names: Sequence[str], known: Known
) -> Iterator[Sheet]:
    def pages() -> Iterator[Sheet]:
        yield from (page for page in read() if len(page.cells))

    totals = Totals((page.cells for page in pages()), known.categories)
    count = 0
    try:
        for number, (page, following) in enumerate(pairwise(chain(pages(), [None]))):
            assert page is not None
            rows = [] if names else totals.rows(number, page.cells, page.decimal or ".", following is None)
            cells = _without(path, page.cells, rows, "totals")
            count += len(cells)
            if len(cells):
                yield replace(page, cells=cells, expected=known.headers[0] if known.headers else ())
    except InputError:
        raise
    except Exception as error:  # each format's library raises its own
        raise InputError(f"Cannot read {path}: {first_words(error)}. Save it again, or as CSV.") from error
    if not count:
        raise InputError(f"{path} has no rows. Give a header, and a row for each sample.")


def frame_sheet(frame: pd.DataFrame, path: Path, start: int = 0) -> Sheet:
    """Return the sheet of a table that knows its own header. Its rows count from 1."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    given = frame.columns.tolist()
    names = [str(name).strip() for name in given]
    _check_names(path, names)
    rows = pd.RangeIndex(start + 1, start + 1 + len(frame))
    cells = frame.set_axis(rows)
    if names != given:
        cells.columns = pd.Index(names)
    return Sheet(path, cells, pd.Series(np.arange(start, start + len(frame)), rows, copy=False))


def typed_sheet(frame: pd.DataFrame, path: Path) -> Sheet:
    """Return a data frame's sheet, with one type a column, as Parquet needs. Mixed cells become text."""
    sheet = frame_sheet(frame, path)
    if not any(pd.api.types.is_object_dtype(x) or holds_arrow_nests(x) for x in set(sheet.types.values())):
        return sheet
    nests = {name: as_objects(x) for name, x in sheet.cells.items() if holds_arrow_nests(x.dtype)}
    cells = sheet.cells.assign(**nests).infer_objects()
    mixed = {name: as_text(x) for name, x in cells.items() if x.dtype == object and not holds_lists(x)}
    return replace(sheet, cells=cells.assign(**mixed))


def _pages(path: Path, sheet: str | None, names: Sequence[str], known: Known) -> Iterator[Sheet]:
    if path.is_dir() or path.suffix.lower() in PARQUET:
        return _frame_pages(path, parquet_frames(path), known)
    if path.name.lower().endswith(_JSON_LINES):
        return _frame_pages(path, json_frames(path), known)
    if path.suffix.lower() in _EXCEL:
        return _grid_pages(path, iter([workbook_grid(path, sheet)]), "", names, known)
    return _grid_pages(path, *text_grids(path, known.headers), names, known)


def _frame_pages(path: Path, frames: Iterator[pd.DataFrame], known: Known) -> Iterator[Sheet]:
    start = 0
    for frame in frames:
        nested = {name: as_text(cells) for name, cells in frame.items() if _is_nested(cells)}
        yield _typed_page(frame_sheet(frame.assign(**nested), path, start), not start, known)
        start += len(frame)


def _typed_page(page: Sheet, is_first: bool, known: Known) -> Sheet:
    units = [1] if is_first and has_units_row(page.cells, known.categories) else []
    decimal = _decimal_of(page, "", known)
    return replace(page, cells=_without(page.path, page.cells, units, "units"), decimal=decimal)


def _is_nested(cells: pd.Series) -> bool:
    """Return whether the cells are lists of words, or records."""
    first = next(iter(cells.dropna()), None) if cells.dtype == object else None
    return not isinstance(first, Hashable) and not holds_lists(cells)


def _grid_pages(
    path: Path, grids: Iterator[pd.DataFrame], separator: str, names: Sequence[str], known: Known
) -> Iterator[Sheet]:
    """Yield the rows beneath the header. A workbook has no `separator`, and its cells keep their types."""

    def text_of(grid: pd.DataFrame) -> pd.DataFrame:
        return grid if separator else grid.apply(as_text)

    first = next(grids)
    head = text_of(first.head(200))
    if not head.head(60).fillna("").to_numpy(object).any():
        return
    header = header_with(path, head, names) if names else find_header(path, head, known)
    named = header.names[header.names.map(plain).isin(names) if names else header.names != ""]
    _check_names(path, list(named))
    start = 0
    decimal = None
    for grid in chain([first.loc[header.row + 1 :]], grids):
        text = _filled_rows(text_of(grid).reindex(columns=grid.columns.union(header.names.index)), named)
        text = _without(path, text, [] if names else footnote_rows(text, known.categories), "footnotes")
        _check_cells(path, text, header, may_differ=bool(names))
        cells = (text if separator else grid).loc[text.index, named.index]
        cells = cells.fillna("").set_axis(list(named), axis=1)
        if separator and (names or is_predictions(list(named))):  # we may have written it
            cells = cells.apply(lambda column: pd.Series(restored(column.tolist()), column.index, "string"))
        counted = grid.index
        may_have_units = not start and not names and header.is_written is not False
        if may_have_units and has_units_row(cells, known.categories):  # they belong to the header
            counted = counted.drop(cells.index[0])
            cells = _without(path, cells, [int(cells.index[0])], "units")
        decimal = decimal or _decimal_of(Sheet(path, cells), separator, known)
        yield Sheet(path, cells, pd.Series(range(len(counted)), counted) + start, decimal, header.is_written)
        start += len(counted)


def _filled_rows(text: pd.DataFrame, named: pd.Series) -> pd.DataFrame:
    """Return the rows that are neither empty nor the header again, as joined files have it."""
    text = text[(text.fillna("") != "").to_numpy(bool).any(axis=1)]
    if len(named) == 1:  # a lone text may equal its column's name
        return text
    alike = text.index[(text[named.index[0]] == named.iloc[0]).fillna(False)]
    return text.drop([row for row in alike if text.loc[row, named.index].fillna("").tolist() == list(named)])


def _without(path: Path, cells: pd.DataFrame, rows: Sequence[int], what: str) -> pd.DataFrame:
    if rows:
        logger.warning("%s, row %s: passed over as %s.", path, listed(sorted(rows)), what)
    return cells.drop(rows) if rows else cells


def _decimal_of(page: Sheet, separator: str, known: Known) -> str | None:
    cells = page.cells
    texts = (name for name, kind in page.types.items() if kind.kind not in "biufmM")
    names = [name for name in texts if known.numbers is None or bare(name) in known.numbers]
    head = cells[names].head(_GLANCED_CELLS // (cells.shape[1] + 1) + 1).to_numpy(object).T if names else ()
    columns = [[cell for cell in column if isinstance(cell, str)] for column in head]
    if separator == "," and not any("," in cell for column in columns for cell in column):
        return "."
    return decimal_mark(columns, unusual={",": ",", ";": "."}.get(separator))


def _check_cells(path: Path, text: pd.DataFrame, header: Header, may_differ: bool) -> None:
    names = header.names
    is_long = (text.iloc[:, len(names) :].fillna("") != "").any(axis=1)
    is_short = text.iloc[:, names.index[names != ""][-1]].isna() & (not may_differ)
    if is_short.any():  # a list of files may leave out a label
        is_short &= ~(text.iloc[:, 1].isna() & text.iloc[:, 0].str.fullmatch(FILE_NAME))
    wrong = text.index[is_long | is_short]
    if len(wrong):
        raise InputError(
            f"{path}, line {wrong[0]}: it has {text.loc[wrong[0]].count()} cells, and the header "
            f"{len(names)}. Give each row a cell for every column, with quotes around one that holds the "
            "separator."
        )
    unnamed = [n for n in names.index[names == ""] if n and (text[n].fillna("") != "").any()]
    if unnamed and not may_differ:  # pandas and R save their row numbers in a nameless first column
        raise InputError(
            f"{path}, row {header.row}: column {unnamed[-1] + 1} has no name. Name or delete it."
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
