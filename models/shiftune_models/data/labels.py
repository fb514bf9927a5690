"""Class names: their order, and matching them between labelled inputs."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from shiftune_models.data.pixels import Array
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)


def sort_classes(names: set[str]) -> tuple[str, ...]:
    """Numbers by value and before other names, so that class 10 follows class 9."""
    return tuple(sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name)))


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + (
        f" and {len(names) - most} more" if len(names) > most else ""
    )


def _plain(name: str) -> str:
    return name.strip().casefold()


def class_finder(classes: Sequence[str]) -> Callable[[str], int | None]:
    """Gives a name's index. Letter case counts only where it tells two classes apart."""
    spellings = Counter(map(_plain, classes))
    index = {_plain(name): number for number, name in enumerate(classes) if spellings[_plain(name)] == 1}
    index |= {name: number for number, name in enumerate(classes)}
    return lambda name: index.get(name, index.get(_plain(name)))


def match_classes(samples: Samples, classes: Sequence[str], allow_unknown: bool = True) -> Array:
    """Each sample's index in `classes`, by name. Other names get indices past the end."""
    names = samples.labels()
    find = class_finder(classes)
    found = {name: find(name) for name in sort_classes(set(names))}
    unknown = [name for name, number in found.items() if number is None]
    if len(unknown) == len(found):
        raise InputError(
            f"None of the classes in {samples.path} ({listed(unknown)}) is one of the source's "
            f"({listed(classes)}). Classes match by name: use the same names in both."
        )
    if unknown and not allow_unknown:
        raise InputError(
            f"{samples.path} has classes that the source lacks, so they cannot be trained on: "
            f"{listed(unknown)}. Remove them, or name them as the source does."
        )
    if unknown:
        logger.warning(
            "%s has classes that the source lacks, which count as errors: %s.", samples.path, listed(unknown)
        )
    present = set(found.values())
    if absent := [name for number, name in enumerate(classes) if number not in present]:
        logger.warning("%s is missing these classes of the source: %s.", samples.path, listed(absent))
    found |= {name: len(classes) + number for number, name in enumerate(unknown)}
    return np.array([found[name] for name in names], dtype=np.int64)
