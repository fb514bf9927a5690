"""Labels as classes: their names and order, and matching them between labelled inputs."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed, unknown_name, warn_once
from shiftune_models.io.spellings import name_finder, usual_spellings
from shiftune_models.tasks.parts import Labels, OpenSet, TypedLabels
from shiftune_models.tasks.strata import is_imbalanced

logger = logging.getLogger(__name__)

UNKNOWN = "unknown"
MAX_CLASSES = 10_000
_MOST_WORDS = 30
_NUMERIC = r"[-+]?[\d.:e]+(?:,\d+)?|[\d.,]+ ?[-/] ?[\d.,]+"  # a number, a range or a ratio
# Two of these name what lies between them, as `north east` and `low-medium` do.
_PLACES = frozenset(
    (
        *("north", "south", "east", "west", "left", "right", "top", "bottom", "upper", "lower", "up", "down"),
        *("front", "back", "rear", "centre", "center", "middle", "very", "low", "medium", "high", "mild"),
        *("moderate", "severe", "small", "large"),
    )
)


@dataclass(frozen=True)
class ClassLabels(Labels):
    """A label is an index into `classes`, and each class is a stratum."""

    stratum_word = "class"

    classes: tuple[str, ...]
    unknown: int | None = None

    def encode(self, typed: TypedLabels, for_training: bool = False) -> Array:
        return match_classes(typed, self.classes, not for_training, self.unknown)

    def read(self, text: str, where: str, decimal: str = ".") -> int:
        index = name_finder(self.classes)(text)
        if index is None:
            advice = "" if self.unknown is None else f" For a class that the source lacks, write {UNKNOWN}."
            raise InputError(f"{where}: {unknown_name('class', text, self.classes)}{advice}")
        return index

    def write(self, label: int) -> str:
        return self.classes[label]

    @property
    def strata(self) -> tuple[str, ...]:
        return self.classes

    def stratify(self, labels: Array) -> Array:
        return labels

    def is_skewed(self, shares: Array) -> bool:
        return is_imbalanced(shares)

    def describe(self, labels: Array) -> str:
        sizes, names = np.bincount(labels), listed(self.classes, 5)
        return f"Its {len(self.classes)} classes ({names}) have {sizes.min():,} to {sizes.max():,} each."

    @property
    def open_set(self) -> OpenSet | None:
        if self.unknown is None:
            return None
        from shiftune_models.tasks.classification.novelty import NewClasses  # slow to import

        return NewClasses(self.unknown)


def sort_classes(names: set[str]) -> tuple[str, ...]:
    """Sort numbers by value and before other names, so that class 10 follows class 9."""
    return tuple(sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name)))


def match_classes(
    typed: TypedLabels, classes: Sequence[str], allow_unknown: bool, other: int | None = None
) -> Array:
    """Return each sample's index in `classes`. Other names get `other`, or else indices past the end."""
    names, path = typed.texts, typed.path
    find = name_finder(tuple(classes), by_value=False)
    found = {name: find(name) for name in sort_classes(set(names))}
    unknown = [name for name, number in found.items() if number is None]
    if len(unknown) == len(found) and (other is None or len(found) > 1):
        raise InputError(
            f"None of the classes in {path} ({listed(unknown)}) is one of the source's "
            f"({listed(classes)}). Classes match by name: use the same names in both."
        )
    if unknown and other is not None:
        logger.warning("In %s, these classes count as %s: %s.", path, classes[other], listed(unknown))
        found |= dict.fromkeys(unknown, other)
        unknown = []
    if unknown and not allow_unknown:
        raise InputError(
            f"{path} has classes that the source lacks, so they cannot be trained on: "
            f"{listed(unknown)}. Remove them, or name them as the source does."
        )
    if unknown:
        logger.warning(
            "%s has classes that the source lacks, which count as errors: %s. To have them predicted as "
            "unknown, set data.unknown_classes: true.",
            *(path, listed(unknown)),
        )
    present = {*found.values(), other}
    absent = [name for number, name in enumerate(classes) if number not in present]
    if absent:
        logger.warning("%s is missing these classes of the source: %s.", path, listed(absent))
    found |= {name: len(classes) + number for number, name in enumerate(unknown)}
    return np.array([found[name] for name in names], dtype=np.int64)


def find_classes(typed: TypedLabels, role: str, are_stated: bool = False) -> tuple[str, ...]:
    """Return the classes. Those that seem to join others are refused, unless they `are_stated` to be so."""
    classes = sort_classes(set(usual_spellings(Counter(typed.texts))))
    path = typed.path
    if len(classes) < 2:
        raise InputError(
            f"The {role} {path} has one class, {classes[0]!r}, and a classifier needs two or more. "
            "Give the folder that holds the class folders, or labels with several values."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{path} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Merge some.")
    combined = _combinations(classes)
    if combined and not are_stated:
        raise InputError(
            f"{path} may have several labels a sample: {listed(combined, 3)} join labels that also occur "
            "apart. If so, part them with `;` or spaces, and set `task: multilabel`. If these are classes of "
            "their own, set `task: classification`."
        )
    listing = combined or [name for name in classes if re.search("[;|]", name)]
    if listing:
        cure = "If a sample has several labels, the task is multilabel."
        warn_once(f"In {path}, {listed(listing, 3)} are taken for classes of their own. {cure}")
    return classes


def _combinations(classes: Sequence[str]) -> list[str]:
    """Return the names that join other labels, unless they are a few compounds such as `orange juice`."""
    words = {
        name: tuple(x for x in re.findall(r"[^\W_]+", name.casefold()) if x != "and") for name in classes
    }
    known = set(words.values())
    parts = {
        name: _parts(own, known)
        for name, own in words.items()
        if len(own) <= _MOST_WORDS and not re.fullmatch(_NUMERIC, name)
    }
    joined = {
        name: own
        for name, own in parts.items()
        if len(set(own)) == len(own) > 1 and not _PLACES.issuperset(words[name])
    }
    uses = Counter(part for own in joined.values() for part in own)
    is_usual = 2 * len(uses) >= len(classes) - len(joined)
    do_recur = len(joined) >= 3 and sum(uses.values()) > 1.5 * len(uses)
    return list(joined) if joined and (is_usual or do_recur) else _tag_lists(classes)


def _parts(words: tuple[str, ...], known: set[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Return shorter labels that make up these words, if there are any."""
    ways: dict[int, list[tuple[str, ...]]] = {0: []}
    for end in range(1, len(words) + 1):
        for start in list(ways):
            if end - start < len(words) and words[start:end] in known:
                ways[end] = [*ways[start], words[start:end]]
    return ways.get(len(words), [])


def _tag_lists(classes: Sequence[str]) -> list[str]:
    """Return names such as `a;b`, where tags recur in several lists, even if not all of them occur alone."""
    tags = {name: [x.strip() for x in re.split(r"[;|+]|,(?!\d)", name) if x.strip()] for name in classes}
    uses = Counter(tag for own in tags.values() for tag in set(own))
    lists = {
        name: own for name, own in tags.items() if len(set(own)) > 1 and min(map(uses.__getitem__, own)) > 1
    }
    # In `shirt|red` and `shoe|red`, each part has its own place. A tag may come first or later.
    firsts = {own[0] for own in tags.values() if own}
    return list(lists) if any(firsts.intersection(own[1:]) for own in lists.values()) else []
