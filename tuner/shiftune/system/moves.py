"""Where this home lay before, and so where a path that was stored then is now."""

import json
import os
from pathlib import Path

from shiftune.system.home import home
from shiftune_models.io.documents import check_version
from shiftune_models.io.files import locked, write_text

PLACES_VERSION = 1
_PLACES = "places.json"
_unwritten: dict[Path, list[Path]] = {}  # of homes that are read-only


def _places() -> list[Path]:
    path = home() / _PLACES
    if home() in _unwritten or not path.exists():
        return _unwritten.get(home(), [])
    stored = json.loads(path.read_bytes())
    check_version(stored["version"], PLACES_VERSION, str(path))
    return list(map(Path, stored["places"]))


def former_homes() -> list[Path]:
    """The latest first."""
    return [place for place in reversed(_places()) if place != home()]


def remember_place(place: Path) -> None:
    """The home lies there, or once did."""
    if place in _places():
        return
    path = home() / _PLACES
    try:
        with locked(path):
            places = dict.fromkeys(map(str, [*_places(), place]))
            write_text(path, json.dumps({"version": PLACES_VERSION, "places": [*places]}))
        _unwritten.pop(home(), None)
    except OSError:
        _unwritten[home()] = [*_places(), place]


def relocated(place: str) -> str:
    """A path in the home has moved with it. Any other has, if it lies where it did as seen from the home."""
    if not (path := Path(place)).is_absolute():
        return place  # a name or a URI
    nearest_first = sorted([home(), *former_homes()], key=lambda then: -len(os.path.commonpath([then, path])))
    for then in nearest_first:
        moved = Path(os.path.normpath(home() / os.path.relpath(path, then)))
        if path.is_relative_to(then) or os.path.exists(moved):  # noqa: PTH110  # no error if it is forbidden
            return str(moved)
    return place
