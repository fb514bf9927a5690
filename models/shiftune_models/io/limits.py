"""The largest tables that are read. Larger ones are refused before they take much memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from shiftune_models.errors import InputError

MAX_COLUMNS = 4000
MAX_ROW_CHARACTERS = 4_000_000


def too_wide(path: Path) -> InputError:
    return InputError(f"{path} has over {MAX_COLUMNS:,} columns, the limit. Delete some, or save an .npz.")


def too_long(where: object) -> InputError:
    return InputError(
        f"{where}: a cell or row has over {MAX_ROW_CHARACTERS:,} characters, the limit. Shorten or remove it."
    )


def bounded_lines(stream: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_long(f"{path}, line {number}")
        yield line
