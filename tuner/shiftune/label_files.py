"""CSV files of target samples: the ones that we write, and the ones that a user has labelled."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shiftune_models.errors import InputError, unknown_name
from shiftune_models.spreadsheets import defused, write_rows

logger = logging.getLogger(__name__)

MAX_LABEL_BYTES = 50_000_000
_SEPARATORS = ",;\t|"


def id_order(name: str) -> tuple[int, str]:
    """Row numbers by value, and files by path."""
    return (int(name), "") if name.isdecimal() else (-1, name)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    write_rows(text, [header, *rows])
    return text.getvalue().encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


def label_form(ids: Sequence[str]) -> str:
    """For the user to fill in."""
    return to_csv(["id", "label"], [[sample, ""] for sample in ids])


def read_labels(path: Path, ids: Sequence[str], classes: Sequence[str], is_whole: bool) -> dict[int, int]:
    """Each labelled sample's class, both as indices. `is_whole` says that `ids` are all of the target's."""
    rows, names = _spellings(ids), _spellings(classes)
    labels: dict[int, int] = {}
    outside = []
    for line, name, label in _filled_rows(path):
        row, index = _find(name, rows), _find(label, names)
        if index is None:
            raise InputError(f"{path}, line {line}: {unknown_name('class', label, classes)}")
        if row is None and (is_whole or not name):
            raise InputError(
                f"{path}, line {line}: the target has no sample {name!r}. Keep the ids as given."
            )
        if row is None:
            outside.append(name)
        elif labels.setdefault(row, index) != index:
            raise InputError(f"{path}, line {line}: {name!r} has two different labels. Keep one.")
    if not labels:
        raise InputError(
            f"{path} labels none of the samples that trials were scored on. Fill in the `label` column of "
            "the file from `shiftune suggest-labels`."
        )
    if outside:
        logger.warning(
            "%d rows of %s, such as %r, are left out: trials were not scored on those samples.",
            *(len(outside), path, outside[0]),
        )
    return labels


def _filled_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """The line, id and label of each row that has a label."""
    lines = _lines(path)
    start, separator, header = _find_header(path, lines)
    table = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in table:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("it has more cells than the header; put quotes around a name with a comma")
            row = dict(zip(header, map(str.strip, cells), strict=False))
            name, label = row.get("id", ""), row.get("label", "")
            if label and (name.casefold(), label.casefold()) != ("id", "label"):
                yield start + table.line_num, name, label
    except csv.Error as error:
        raise InputError(f"{path}, line {start + table.line_num} is not readable: {error}.") from None


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"There is no label file at {path}. Check the path.")
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise InputError(f"{path} is larger than {MAX_LABEL_BYTES:,} bytes, the limit for a label file.")
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as CSV UTF-8.") from None


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line number, the separator that it uses, and its names. A title may stand above it."""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            header = [cell.strip().strip('"').strip().casefold() for cell in line.split(separator)]
            if header.count("id") == header.count("label") == 1:
                return number, separator, header
    raise InputError(f"{path} has no header with one `id` and one `label` column. Add the line `id,label`.")


def _plain(text: str) -> str:
    """Without what typing or a spreadsheet changes: case, accents' encoding, slashes, and 3 as 3.0."""
    text = unicodedata.normalize("NFKC", text).strip().removeprefix("'").replace("\\", "/").casefold()
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", text)


def _spellings(names: Sequence[str]) -> dict[str, int | None]:
    """A plain spelling that two names share finds neither."""
    found: dict[str, int | None] = {}
    for index, name in enumerate(names):
        found[_plain(name)] = None if _plain(name) in found else index
    return found | {form(name): index for form in (defused, str) for index, name in enumerate(names)}


def _find(text: str, spellings: dict[str, int | None]) -> int | None:
    return spellings[text] if text in spellings else spellings.get(_plain(text))
