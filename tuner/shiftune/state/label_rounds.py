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


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _target(config: Config) -> list[str]:
    """What it holds, as some encoding gives it, and that encoding."""
    encoding = repr((config.model.input_shape, config.model.framing, config.model.columns))
    return [config.data.hashes.get("target", ""), hashlib.sha256(encoding.encode()).hexdigest()]


def check_not_anothers(path: Path, name: str, config: Config) -> None:
    digest, (content, encoding) = _digest(path), _target(config)
    for other in (record.parent.name for record in (home() / "searches").glob("*/labels.json")):
        given = locations.recall(other, "labels")
        if other == name or digest not in given["files"] or given["target"][0] == content:
            continue
        # Encoded in another way, the same target has another hash.
        if given["target"][1] == encoding or given["place"] != str(config.data.target):
            raise InputError(
                f"{path} holds the labels that you gave {other}, whose target is other data. Label samples "
                f"of this one, from: shiftune suggest-labels {name} -o NEW_FILE"
            )


def remember(name: str, config: Config, path: Path | None, forgets: bool) -> None:
    if search_folder(name).is_dir():
        with suppress(OSError), locations.changing(name, "labels"):  # the home may be read-only
            files = [] if forgets else locations.recall(name, "labels").get("files", [])
            files = [*files, _digest(path)] if path else files
            locations.remember(
                name, "labels", files=files, target=_target(config), place=str(config.data.target)
            )
