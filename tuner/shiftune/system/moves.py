"""Where this home lay before it was moved, and so where a path that was stored then is now."""

import json
import os
from pathlib import Path

from shiftune.system.home import home, read_record
from shiftune_models.io.files import locked, write_text

PLACES_VERSION = 1
_PLACES = "places.json"
_unwritten: dict[Path, list[Path]] = {}  # The places of a read-only home are kept in memory.


def _places() -> list[Path]:
    stored = read_record(home() / _PLACES, PLACES_VERSION).get("places", [])
    return list(dict.fromkeys([*map(Path, stored), *_unwritten.get(home(), [])]))


def former_homes() -> list[Path]:
    """Return the places where the home lay before, the latest first."""
    return [place for place in reversed(_places()) if place != home()]


def remember_place(place: Path) -> None:
    """Note that the home lies at `place`, or once did."""
    if place in _places():
        return
    try:
        with locked(home() / _PLACES):
            places = [str(each) for each in (*_places(), place)]
            write_text(home() / _PLACES, json.dumps({"version": PLACES_VERSION, "places": places}))
    except OSError:
        _unwritten.setdefault(home(), []).append(place)


def relocated(place: str) -> str:
    """Return where a stored path is now.

    A path inside the home has moved with it. Any other has if something lies at the same relative place.
    """
    path = Path(place)
    if not path.is_absolute():
        return place  # It is a name or a URI.
    nearest_first = sorted([home(), *former_homes()], key=lambda then: -len(os.path.commonpath([then, path])))
    for then in nearest_first:
        moved = os.path.normpath(home() / os.path.relpath(path, then))
        if path.is_relative_to(then) or os.path.exists(moved):  # noqa: PTH110  # no error if it is forbidden
            return moved
    return place
