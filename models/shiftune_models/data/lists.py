"""List files: on each line the path of an image, and then its label if it has one."""

import re
from pathlib import Path

import pandas as pd

from shiftune_models.data.folders import IMAGE_SUFFIXES
from shiftune_models.data.sheets import Sheet
from shiftune_models.errors import InputError

LIST_SUFFIXES = (".txt", ".lst", ".list")
_LINE = re.compile(
    rf'"?(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:[\s,;|]+(.*))?', re.IGNORECASE
)


def read_list(path: Path) -> Sheet:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (UnicodeDecodeError, OSError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text ({error}). Save it as UTF-8.") from None
    rows = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _LINE.fullmatch(line):
            label = found[2] or ""
            rows[number] = (
                found[1],
                re.sub(r"[\s,]+", ";", label) if re.fullmatch(r"\d[\d\s,]*\d", label) else label,
            )
        elif line and not line.startswith("#"):
            raise InputError(
                f"{path}, row {number}: {line!r:.80} is not the path of an image and its label. Remove any "
                "title. If this is a table, name the file .csv."
            )
    if not rows:
        raise InputError(f"{path} lists no images. Give one path a line.")
    return Sheet(path, pd.DataFrame.from_dict(rows, "index", "string", ["path", "label"]))
