"""The list of a set of masks' classes: a name on each line, with or without its number or colour."""

import re
import unicodedata
from collections import Counter
from itertools import dropwhile
from pathlib import Path

from shiftune_models.errors import InputError
from shiftune_models.io.text_files import text_lines
from shiftune_models.tasks.segmentation.drawings import ClassList, colour_value

_NAME = re.compile(
    r"(?i)(?:_?classes|class_?(?:names|dict)|label_names|labelmap|(?:label_|class_)?colou?rs|labels)\.(txt|csv)"
)
_GAP = r"[\s,;:=()\[\]\"']"
_LEVEL = r"(\d{1,3})(?:\.0+)?"
# Of four numbers in a row, the first is the class's own.
_COLOUR = re.compile(
    rf"#[0-9a-fA-F]{{6}}\b|(?<![\w.]){_LEVEL}{_GAP}+{_LEVEL}{_GAP}+{_LEVEL}(?![\w.]|{_GAP}+\d)"
)
_NUMBER = re.compile(rf"{_GAP}*(-?\d+){_GAP}+(.+)|(.+?){_GAP}+(-?\d+){_GAP}*")
_HEADINGS = {"name", "names", "class", "classes", "label", "labels", "id", "index", "value", "pixel"}
_CHANNELS = {"r", "g", "b", "red", "green", "blue", "color", "colour", "rgb", "hex"}
_MOST_BYTES = 100_000


def find_class_list(masks: Path, root: Path) -> Path | None:
    """Return the list nearest to a folder of masks. The likelier names come first in the alphabet."""
    between = [folder for folder in masks.parents if root in folder.parents]
    for folder in dict.fromkeys([masks, *between, root, root.resolve().parent]):
        try:
            files = sorted(x for x in folder.iterdir() if _NAME.fullmatch(x.name) and x.is_file())
        except OSError:  # The folder above the data need not be readable.
            continue
        files = [x for x in files if x.name.lower() != "labels.csv"]  # That one usually lists pictures.
        if files:
            return files[0]
    return None


def read_class_list(file: Path) -> ClassList:
    if file.stat().st_size > _MOST_BYTES:
        raise InputError(f"{file} is too large for a list of classes. Give one class on each line.")
    lines = [unicodedata.normalize("NFC", line.strip()) for line in text_lines(file)]
    # labelme starts its list with a line that has no number.
    lines = [
        x for x in lines if x.strip(",;") and x != "__ignore__" and not re.match(r"#(?![0-9a-fA-F]{6}\b)", x)
    ]
    if lines and _is_heading(lines[0]):
        lines = lines[1:]
    entries = _with_colours(lines, file) or _with_numbers(lines) or [(_bare(line), "") for line in lines]
    for own in (name for name, _ in entries), filter(None, (value for _, value in entries)):
        twice = [x for x, count in Counter(own).items() if count > 1]
        if twice:
            raise InputError(f"{file} has {twice[0]!r} twice. Give each class its own name and value.")
    return tuple(entries)


def _is_heading(line: str) -> bool:
    words = re.findall(r"[^\W_]+", line.lower())
    known = [word for word in words if word in _HEADINGS | _CHANNELS]
    return 2 * len(known) > len(words) and bool(_HEADINGS & set(words))


def _bare(name: str) -> str:
    return name.rstrip(" \t,;:=\"'([").lstrip(" \t,;:=\"')]")


def _with_colours(lines: list[str], file: Path) -> list[tuple[str, str]]:
    """Return nothing unless some line has a colour. Lines above the first that have no digit are titles."""
    if not any(map(_COLOUR.search, lines)):
        return []
    entries = []
    for line in dropwhile(lambda line: not re.search(r"[\d#]", line), lines):
        found = _COLOUR.search(line)
        colour = _channels(found) if found else []
        if not found or max(colour) > 255:
            raise InputError(f"{file}: {line!r:.60} has no colour, unlike others. Write `road 128 64 128`.")
        names = (
            re.sub(r"^\d+(?:[\s,;:]+|$)", "", _bare(x)) for x in (line[: found.start()], line[found.end() :])
        )
        entries.append((next(filter(None, map(_bare, names)), colour_value(colour)), colour_value(colour)))
    return entries


def _channels(found: re.Match[str]) -> list[int]:
    return [*map(int, found.groups())] if found[1] else [*bytes.fromhex(found[0][1:])]


def _with_numbers(lines: list[str]) -> list[tuple[str, str]]:
    """Return nothing unless each line has a number, and a name of its own beside it, unlike `zone 1`."""
    found = [match for match in map(_NUMBER.fullmatch, lines) if match]
    entries = [(_bare(x[2] or x[3]), str(int(x[1] or x[4]))) for x in found]
    return entries if len({name for name, _ in entries}) == len(lines) else []
