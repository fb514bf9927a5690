"""Which level of a labelled folder names the classes."""

import re
from collections.abc import Sequence
from pathlib import Path

from shiftune_models.errors import InputError, listed, warn_once

_PART = re.compile(
    r"(?<![a-z])(train|test|val|dev|eval|holdout)(?:ing|id|idation|uation)?(?=set|data|[^a-z]|$)"
)


def class_depth(root: Path, ids: Sequence[str]) -> int:
    """How many folders lie above the classes: wrappers, and parts such as train and test."""
    paths, depth, settled = {tuple(name.split("/")[:-1]) for name in ids}, 0, 0
    while names := sorted({path[depth] for path in paths if len(path) > depth}):
        is_last = all(len(path) <= depth + 1 for path in paths)
        if len(names) > 1 and not _are_parts(names, {path[depth:] for path in paths}):
            return depth
        if len(names) > 1:
            if is_last:
                raise InputError(
                    f"{root} holds the parts of a data set ({', '.join(names)}), and no classes. Put each "
                    "image in a folder named after its class."
                )
            warn_once(
                f"{root} holds the parts {listed(names)}. The classes beneath them are read as one set."
            )
            settled = depth + 1
        depth += 1
    return settled  # a lone class, however it nests


def _are_parts(names: Sequence[str], paths: set[tuple[str, ...]]) -> bool:
    """`train` is a class beside `bus`, and so are `freight_train` and `night_train`."""
    found = {name: part for name in names if (part := _PART.search(name.lower()))}
    affixes = {re.sub(r"[\W\d_]", "", _PART.sub("", name.lower())) for name in found}
    if len({part[1] for part in found.values()}) < 2 or len(affixes) > 1:
        return False
    beneath = [{path[1] for path in paths if len(path) > 1 and path[0] == name} for name in found]
    return len(found) == len(names) or len(set.intersection(*beneath)) > 1
