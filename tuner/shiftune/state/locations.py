"""Where each part of a search is, so that later commands on this machine need only its name.

An address may hold a password, so only the owner can read these files.
"""

import json
from typing import Any, Literal

from shiftune.system.home import search_folder
from shiftune_models.io.documents import check_version
from shiftune_models.io.files import staged

LOCATIONS_VERSION = 1

# tracking: its MLflow store. job: the cluster it was submitted to. driver: the process that ran it here.
# unsent: where its journal is, for as long as MLflow may lack part of that.
Part = Literal["tracking", "job", "driver", "unsent"]


def remember(name: str, part: Part, **values: Any) -> None:
    with staged(search_folder(name) / f"{part}.json") as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text(json.dumps({"version": LOCATIONS_VERSION, **values}))


def recall(name: str, part: Part) -> dict[str, Any]:
    path = search_folder(name) / f"{part}.json"
    if not path.exists():
        return {}
    location = json.loads(path.read_bytes())
    check_version(location.pop("version"), LOCATIONS_VERSION, str(path))
    return location


def forget(name: str, part: Part) -> None:
    (search_folder(name) / f"{part}.json").unlink(missing_ok=True)
