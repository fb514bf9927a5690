"""Keeping one search's report, config or model from replacing another's."""

import re
from pathlib import Path

from shiftune_models.errors import InputError, warn_once

SHOWN_ID = 8  # characters of a search's id


def lineage(name: str) -> str:
    """Return the part of a search's name that `adapt` passes on to the searches that it names."""
    return re.sub(r"--[\w.]*-[0-9a-f]{6}$", "", name)[:38]


def check_same_search(
    path: Path, kind: str, earlier: str | None, new: str | None, follows: str | None = None
) -> None:
    """Refuse an output of the search `new` in place of one of `earlier`. Each is NAME, NAME@ID or None.

    A later search of the same name is its next version, and may take its place. So is one that `adapt` named
    after it, or that `follows` it.
    """
    if _is_same(earlier, new):
        return
    is_related = len({lineage((x or "").partition("@")[0]) for x in (earlier, new)}) == 1
    if not (is_related or (follows and _is_same(earlier, follows))):
        raise InputError(
            f"{path} holds a {kind} from {_shown(earlier)}, and this one is from {_shown(new)}. Name another "
            "place, or delete that one."
        )
    warn_once(f"The {kind} from {_shown(earlier)} in {path} gives way to the new one.")


def _is_same(first: str | None, second: str | None) -> bool:
    """An id may be cut short or missing."""
    name, _, search_id = (first or "").partition("@")
    other_name, _, other_id = (second or "").partition("@")
    return name == other_name and (search_id.startswith(other_id) or other_id.startswith(search_id))


def _shown(reference: str | None) -> str:
    name, mark, search_id = (reference or "").partition("@")
    return f"the search {name}{mark}{search_id[:SHOWN_ID]}" if reference else "no stored search"
