"""Text files, whatever their encoding and compression, and the limit on the length of a line."""

import io
import logging
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

import pyarrow as pa
from charset_normalizer import from_bytes

from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)

MAX_ROW_CHARACTERS = 4_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the likeliest first. Among more, short text is often misjudged
_BLOCK = 2**16


def open_text(path: Path) -> TextIO:
    with io.BufferedReader(pa.input_stream(path)) as stream:
        blocks = iter(lambda: stream.read(_BLOCK) + stream.readline(4 * MAX_ROW_CHARACTERS), b"")
        sample = next(filterfalse(bytes.isascii, blocks), b"")  # ASCII says nothing of the encoding
    if len(sample) > 4 * MAX_ROW_CHARACTERS:
        raise too_long(path)
    sample += b" " * (len(sample) % 2)  # a line of UTF-16 ends within a character
    fitting = [match.encoding for match in from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1)]
    if not fitting:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as CSV UTF-8.")
    encoding = min(fitting, key=_ENCODINGS.index).replace("utf_8", "utf_8_sig")
    if encoding == "cp1252":
        logger.warning("%s is read as Windows-1252. If its accents come out wrong, save it as UTF-8.", path)
    return io.TextIOWrapper(io.BufferedReader(pa.input_stream(path)), encoding, newline="")


def text_lines(path: Path) -> Iterator[str]:
    """Yield each line with its ending. One that is too long is refused before it takes much memory."""
    with open_text(path) as stream:
        for number, line in enumerate(iter(partial(stream.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise too_long(f"{path}, line {number}")
            yield line


def too_long(where: object) -> InputError:
    return InputError(
        f"{where}: a cell or row has over {MAX_ROW_CHARACTERS:,} characters, the limit. Shorten or remove it."
    )
