"""Class names: their order, and matching them between labelled inputs."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError, listed
from shiftune_models.io.spellings import name_finder, usual_spellings
from shiftune_models.tasks.base import TypedLabels

logger = logging.getLogger(__name__)

MAX_CLASSES = 10_000


def sort_classes(names: set[str]) -> tuple[str, ...]:
    """Numbers by value and before other names, so that class 10 follows class 9."""
    return tuple(sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name)))


def match_classes(
    typed: TypedLabels, classes: Sequence[str], allow_unknown: bool, other: int | None = None
) -> Array:
    """Each sample's index in `classes`, by name. Other names get `other`, or else indices past the end."""
    names, path, find = typed.texts, typed.path, name_finder(tuple(classes), by_value=False)
    found = {name: find(name) for name in sort_classes(set(names))}
    unknown = [name for name, number in found.items() if number is None]
    if len(unknown) == len(found) and (other is None or len(found) > 1):
        raise InputError(
            f"None of the classes in {path} ({listed(unknown)}) is one of the source's "
            f"({listed(classes)}). Classes match by name: use the same names in both."
        )
    if unknown and other is not None:
        logger.warning("In %s, these classes count as %s: %s.", path, classes[other], listed(unknown))
        found, unknown = found | dict.fromkeys(unknown, other), []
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
    if absent := [name for number, name in enumerate(classes) if number not in present]:
        logger.warning("%s is missing these classes of the source: %s.", path, listed(absent))
    found |= {name: len(classes) + number for number, name in enumerate(unknown)}
    return np.array([found[name] for name in names], dtype=np.int64)


def find_classes(typed: TypedLabels, role: str) -> tuple[str, ...]:
    classes, path = sort_classes(set(usual_spellings(Counter(typed.texts)))), typed.path
    if len(classes) < 2:
        raise InputError(
            f"The {role} {path} has one class, {classes[0]!r}, and a classifier needs two or more. "
            "Give the folder that holds the class folders, or labels with several values."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{path} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Merge some.")
    return classes
