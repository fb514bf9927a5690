"""A folder of files, in which one level of folders names the classes."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftune_models.errors import InputError, listed, warn_once

logger = logging.getLogger(__name__)

_CLUTTER = {  # what systems and file servers leave among a user's files
    *("__macosx", "__pycache__", "@eadir", "@recycle", "@recently-snapshot", "#recycle", "#snapshot"),
    *("$recycle.bin", "system volume information", "lost+found", "thumbs.db", "desktop.ini"),
}
_PART = re.compile(
    r"(?<![a-z])(train|test|val|dev|eval|holdout)(?:ing|id|idation|uation)?(?=set|data|[^a-z]|$)"
)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Make it readable, or move it out.")


def find_files(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root, onerror=_refuse, followlinks=True):
        here = Path(folder)
        # A link back up the tree would be walked for ever.
        above = {here.resolve(), *here.resolve().parents}
        subfolders[:] = [x for x in subfolders if not _is_clutter(x) and (here / x).resolve() not in above]
        yield from (here / name for name in names if not _is_clutter(name))


def folder_labels(root: Path, ids: Sequence[str], noun: str) -> list[str]:
    """Return the label of each file with these paths beneath `root`. `noun` says what a file holds."""
    depth = _class_depth(root, ids, noun)
    loose = [name for name in ids if name.count("/") <= depth]
    if loose:
        raise InputError(
            f"{root} must be labelled, but {len(loose)} of its {noun}s, such as {loose[0]}, are in "
            f"no class folder. Put each {noun} in a folder named after its class."
        )
    folders = [name.split("/")[depth] for name in ids]
    parents = [root.joinpath(*above) for above in {tuple(x.split("/")[:depth]) for x in ids}]
    everything = {x.name for own in parents for x in own.iterdir() if x.is_dir() and not _is_clutter(x.name)}
    empty = sorted(everything - set(folders))
    if empty:
        logger.warning("%s has class folders without %ss, which are left out: %s.", root, noun, listed(empty))
    # macOS stores accents as separate characters.
    return [unicodedata.normalize("NFC", folder) for folder in folders]


def _class_depth(root: Path, ids: Sequence[str], noun: str) -> int:
    """Return how many folders lie above the classes: wrappers, and parts such as train and test."""
    paths = {tuple(name.split("/")[:-1]) for name in ids}
    deepest = max(map(len, paths), default=0)
    below_parts = 0
    for depth in range(deepest):
        names = sorted({path[depth] for path in paths if len(path) > depth})
        if len(names) == 1:
            continue
        if not _are_parts(names, {path[depth:] for path in paths}):
            return depth
        if depth + 1 == deepest:
            raise InputError(
                f"{root} holds the parts of a data set ({', '.join(names)}), and no classes. Put each "
                f"{noun} in a folder named after its class."
            )
        warn_once(f"{root} holds the parts {listed(names)}. The classes beneath them are read as one set.")
        below_parts = depth + 1
    return below_parts  # a lone class, however it nests


def _are_parts(names: Sequence[str], paths: set[tuple[str, ...]]) -> bool:
    """Return whether these folders are splits of a data set, such as `train` and `test`, and not classes.

    `train` is a class beside `bus`, and so are `freight_train` and `night_train`.
    """
    found = {name: _PART.findall(name.lower())[0] for name in names if _PART.search(name.lower())}
    affixes = {re.sub(r"[\W\d_]", "", _PART.sub("", name.lower())) for name in found}
    if len(set(found.values())) < 2 or len(affixes) > 1:
        return False
    beneath = [{path[1] for path in paths if len(path) > 1 and path[0] == name} for name in found]
    return len(found) == len(names) or len(set.intersection(*beneath)) > 1
