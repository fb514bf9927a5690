"""The cells of an Excel workbook, as Excel shows them."""

import logging
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from shiftune_models.errors import InputError, unknown_name
from shiftune_models.io.spellings import plain
from shiftune_models.io.text_files import MAX_ROW_CHARACTERS, too_long

logger = logging.getLogger(__name__)

MAX_CELLS = 50_000_000
# These are the characters that writers escape. Others are left, since tile_x0100_y0200 may be a name.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|0020|005F|D[89AB][0-9A-F]{2}__xD[C-F][0-9A-F]{2})_", re.IGNORECASE)


def workbook_grid(path: Path, name: str | None) -> pd.DataFrame:
    """Return the cells of the named sheet, or else of the first visible one that holds a table."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_lengths(path, archive)
        asks_to_calculate = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of the styles that it leaves out
        page = _choose_sheet(path, _load(path).worksheets, name)
        if page.max_row * page.max_column > MAX_CELLS:
            raise InputError(
                f"{path} spans {page.dimensions}, which is over {MAX_CELLS:,} cells, the limit for a "
                "workbook. Delete the unused rows and columns, or save it as CSV."
            )
        with closing(openpyxl.load_workbook(path, read_only=True)) as typed:
            typed[page.title].reset_dimensions()
            formulas = [
                page[x.coordinate] for row in typed[page.title].rows for x in row if x.data_type == "f"
            ]
    # A program that writes formulas leaves no value, or else 0 and a request to calculate.
    blank = [x for x in formulas if x.value is None and x.data_type == "n"]
    if blank or (formulas and not any(x.value for x in formulas) and asks_to_calculate):
        raise InputError(
            f"{path}, cell {(blank or formulas)[0].coordinate}: its formula has never been calculated. "
            "Open the workbook in Excel or LibreOffice, and save it."
        )
    grid = pd.DataFrame([[*map(_shown, row)] for row in page.rows], dtype=object)
    for merged in page.merged_cells.ranges:
        top, left = merged.min_row - 1, merged.min_col - 1
        grid.iloc[top : merged.max_row, left : merged.max_col] = grid.iat[top, left]
    return grid.set_axis(grid.index + 1)


def _check_lengths(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuse a huge cell while it is still packed."""
    for member in archive.infolist():
        if member.file_size > MAX_ROW_CHARACTERS and member.filename.endswith(".xml"):
            with archive.open(member) as stream:
                blocks = iter(partial(stream.read, MAX_ROW_CHARACTERS), b"")
                if any(len(block) == MAX_ROW_CHARACTERS and b"<" not in block for block in blocks):
                    raise too_long(path)


def _load(path: Path) -> Any:
    """Return the workbook with its escapes intact. openpyxl drops the one that marks a literal `_x000D_`."""
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            part = self.package.find(SHARED_STRINGS)
            if part is None:
                return
            with self.archive.open(part.PartName[1:]) as stream:
                for _, node in iterparse(stream):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    reader = Reader(path, data_only=True)
    reader.read()
    return reader.wb


def _choose_sheet(path: Path, pages: Sequence[Any], name: str | None) -> Any:
    named = [page for page in pages if name and plain(page.title) == plain(name)]
    if named:
        return named[0]
    visible = [x for x in pages if x.sheet_state == "visible" and x.max_row > 1] or pages[:1]
    visible = [page for page in visible if page.max_column > 1] or visible  # a cover is one column of prose
    if name and len(visible) > 1:
        raise InputError(f"{path}: {unknown_name('data.sheet', name, (page.title for page in pages))}")
    if len(visible) > 1:
        logger.warning("%s is read from its sheet %r. For another, set data.sheet.", path, visible[0].title)
    return visible[0]


def _shown(cell: Any) -> Any:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):  # a code with leading zeros
        return str(cell.value).zfill(len(cell.number_format))
    if isinstance(cell.value, str):
        return _ESCAPE.sub(_character, cell.value).rstrip("\0")
    return "" if cell.value is None else cell.value


def _character(escape: re.Match[str]) -> str:
    return bytes.fromhex(escape[1].lower().replace("__x", "")).decode("utf-16-be")
