"""Which files of labels this home has given to which target.

Ids are often row numbers, so last month's file would fit this month's data, and mislabel it.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from shiftune.state import locations
from shiftune.system.home import home, search_folder
from shiftune_models.configuration.config import Config
from shiftune_models.errors import InputError
from shiftune_models.same_target import Fingerprint, is_same_target


def check_not_anothers(path: Path, name: str, config: Config) -> None:
    """Refuse a file of labels that was given to another search, whose target is other data."""
    digest = _digest(path)
    for other in (record.parent.name for record in (home() / "searches").glob("*/labels.json")):
        given = locations.recall(other, "labels")
        content, *encoding = given["target"]
        target = Fingerprint(content, tuple(encoding), given["place"])
        if other != name and digest in given["files"] and not is_same_target(target, Fingerprint.of(config)):
            raise InputError(
                f"{path} holds the labels that you gave {other}, whose target is other data. Label samples "
                f"of this one, from: shiftune suggest-labels {name} -o NEW_FILE"
            )


def remember(name: str, config: Config, path: Path | None, forgets: bool) -> None:
    if not search_folder(name).is_dir():
        return
    target = Fingerprint.of(config)
    with suppress(OSError), locations.changing(name, "labels"):  # The home may be read-only.
        files = [] if forgets else locations.recall(name, "labels").get("files", [])
        files += [_digest(path)] if path and path.is_file() else []
        hashes = [target.content, *target.encoding]
        locations.remember(name, "labels", files=files, target=hashes, place=target.place)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
