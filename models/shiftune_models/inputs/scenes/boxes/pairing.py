"""Which picture a label is for. Label files name pictures with other folders, suffixes and letter case."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from shiftune_models.errors import InputError, listed
from shiftune_models.io.image_lists import IMAGE_SUFFIXES

PICTURE_FOLDER = re.compile(r"(?i)(?:jpe?g|png)?im(?:g|age)s?|pictures|photos|frames")
LABEL_FOLDER = re.compile(r"(?i)labels?|ann(?:s|ots?|otations?)?|xmls?")

Key = tuple[str, ...]


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).strip().replace("\\", "/").split("/")


def key_of(name: str) -> Key:
    """Return the folders and the stem that a picture shares with its label."""
    *folders, stem = (part.casefold() for part in _parts(name))
    for suffixes in ((".txt", ".xml"), IMAGE_SUFFIXES):
        stem = stem.rpartition(".")[0] if stem.endswith(suffixes) else stem
    telling = (
        x for x in folders if x.strip(".") and not (PICTURE_FOLDER.fullmatch(x) or LABEL_FOLDER.fullmatch(x))
    )
    return (*telling, stem)


class Pictures:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_ending = defaultdict[Key, list[str]](list)
        self._folders: set[str] = set()
        for name in names:
            key = key_of(name)
            self._folders.update(key[:-1])
            for start in range(len(key)):
                self._by_ending[key[start:]].append(name)

    def has_stem(self, name: str) -> bool:
        return key_of(name)[-1:] in self._by_ending

    def find(self, name: str, where: str) -> tuple[str | None, int]:
        """Return the picture whose path ends most like this one, and the count of parts that they share."""
        key = key_of(name)
        ending = next((key[start:] for start in range(len(key)) if key[start:] in self._by_ending), None)
        if ending is None:
            return None, 0
        found = self._by_ending[ending]
        if self._folders.intersection(key[: -len(ending)][-1:]):  # The label of train/1 is not val/1's.
            found = [own for own in found if key_of(own) == ending]
        if len(found) > 1:
            found = [own for own in found if key_of(own) == ending] or found
            found = [own for own in found if _parts(own)[-1] == _parts(name)[-1]] or found
        if len(found) > 1:
            raise InputError(
                f"{where} could be the label of any of {listed(found, 3)}. Give each picture a name of its "
                "own, or give the folder that holds only the labelled ones."
            )
        return (found[0], len(ending)) if found else (None, 0)
