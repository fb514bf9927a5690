"""The home's records of where each part of a search is, so that later commands need only its name.

An address may hold a password, so only the owner can read these files.
"""

import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal

from shiftune.migrations.runs import home_of_record
from shiftune.system.home import home, read_record, search_folder
from shiftune.system.moves import relocated, remember_place
from shiftune.system.urls import sqlite_file, sqlite_uri, without_password
from shiftune_models.io.files import locked, write_text

LOCATIONS_VERSION = 2

Part = Literal[
    "tracking",  # the search's MLflow store and its id
    "job",  # the cluster that it was submitted to
    "driver",  # the process that ran it here, and its study
    "unsent",  # its journal, for as long as MLflow may lack part of that
    "submitter",  # the token by which a cluster knows this home
    "labels",  # the files of labels that it was given
    "deleting",  # the mark of a `delete` that has begun
]

_stores_passwords = True


def store_no_passwords() -> None:
    """Leave passwords out for the rest of this process, whose machine is not the user's own."""
    global _stores_passwords
    _stores_passwords = False


def remember(name: str, part: Part, **values: Any) -> None:
    if not _stores_passwords:
        values = {key: without_password(x) if isinstance(x, str) else x for key, x in values.items()}
    with suppress(ValueError):  # A damaged record is simply replaced.
        recall(name, part)  # It may be all that says where the home lay.
    remember_place(home())
    document = {"version": LOCATIONS_VERSION, "home": str(home()), **values}
    write_text(_file(name, part), json.dumps(document), mode=0o600)


def remember_search(name: str, uri: str | None, search_id: str | None) -> None:
    """Make `name` mean this search in this home. `uri` is None for the usual store."""
    remember(name, "tracking", uri=uri, search_id=search_id)


def recall(name: str, part: Part) -> dict[str, Any]:
    """Return a record. If the home has moved since, note where it lay, and give each path as it is now."""
    record = read_record(_file(name, part), LOCATIONS_VERSION)
    then = record.pop("home", None) or home_of_record(name, record)
    if then == str(home()):
        return record
    if then:
        remember_place(Path(then))
    return {key: _moved(value) if isinstance(value, str) else value for key, value in record.items()}


def forget(name: str, part: Part) -> None:
    _file(name, part).unlink(missing_ok=True)


def changing(name: str, part: Part) -> AbstractContextManager[object]:
    """Return the lock to hold between recalling a part and remembering it again."""
    return locked(_file(name, part))


def _file(name: str, part: Part) -> Path:
    return search_folder(name) / f"{part}.json"


def _moved(place: str) -> str:
    if not place.startswith("sqlite:////"):
        return relocated(place)
    then = str(sqlite_file(place))
    return place if relocated(then) == then else sqlite_uri(Path(relocated(then)))
