"""Where each part of a search is, so that later commands on this machine need only its name.

An address may hold a password, so only the owner can read these files.
"""

import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal

from shiftune.system.home import home, search_folder
from shiftune.system.moves import relocated, remember_place
from shiftune.system.urls import sqlite_file, sqlite_uri, without_password
from shiftune_models.io.documents import check_version
from shiftune_models.io.files import locked, write_text

LOCATIONS_VERSION = 2  # version 1 named neither the search's id nor the home

# tracking: its MLflow store and its id. job: the cluster it was submitted to. driver: the process that ran it
# here. unsent: where its journal is, for as long as MLflow may lack part of that.
# submitter: the token by which a cluster knows this home. labels: the files of those that it was given.
# deleting: it exists from the moment at which `delete` starts to remove the search.
Part = Literal["tracking", "job", "driver", "unsent", "submitter", "labels", "deleting"]

_stores_passwords = True


def store_no_passwords() -> None:
    """For the rest of this process, whose machine is not the user's own."""
    global _stores_passwords
    _stores_passwords = False


def remember(name: str, part: Part, **values: Any) -> None:
    if not _stores_passwords:
        values = {key: without_password(x) if isinstance(x, str) else x for key, x in values.items()}
    with suppress(ValueError):  # damaged, and about to be replaced
        recall(name, part)  # it may be all that says where the home lay
    remember_place(home())
    document = {"version": LOCATIONS_VERSION, "home": str(home()), **values}
    write_text(_file(name, part), json.dumps(document), mode=0o600)


def changing(name: str, part: Part) -> AbstractContextManager[object]:
    """Hold this between recalling a part and remembering it again."""
    return locked(_file(name, part))


def _file(name: str, part: Part) -> Path:
    return search_folder(name) / f"{part}.json"


def remember_search(name: str, uri: str | None, search_id: str | None) -> None:
    """From now on, this home means that search by `name`. `uri` is None for the usual store."""
    remember(name, "tracking", uri=uri, search_id=search_id)


def recall(name: str, part: Part) -> dict[str, Any]:
    """With each path as it is now, if the home has moved."""
    path = _file(name, part)
    if not path.exists():
        return {}
    location = json.loads(path.read_bytes())
    check_version(location.pop("version"), LOCATIONS_VERSION, str(path))
    then = location.pop("home", None) or _home_of_version_1(name, location)
    if then == str(home()):
        return location
    if then:
        remember_place(Path(then))
    return {key: _moved(value) if isinstance(value, str) else value for key, value in location.items()}


def forget(name: str, part: Part) -> None:
    _file(name, part).unlink(missing_ok=True)


def _moved(place: str) -> str:
    file = sqlite_file(place) if place.startswith("sqlite:////") else None
    if file is None:
        return relocated(place)
    return place if (now := Path(relocated(str(file)))) == file else sqlite_uri(now)


def _home_of_version_1(name: str, location: dict[str, Any]) -> str | None:
    """From the path of its study or its storage, where that is one of the home's own."""
    storage = location.get("storage") and Path(location["storage"], location["folder"])
    for path in filter(None, (sqlite_file(location.get("study") or ""), storage)):
        if path.parts[-3:-1] == ("searches", name) and (search_folder(name) / path.name).exists():
            return str(path.parents[2])
    return None
