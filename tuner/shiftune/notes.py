"""What this machine remembers of a search, so that later commands need only its name.

The notes may hold a password that was part of an address, so only their owner can read them.
"""

import json
from typing import Any, Literal

from shiftune.home import search_folder
from shiftune_models.files import check_version, staged

NOTES_VERSION = 1

# tracking: its MLflow store. job: the cluster it was submitted to. driver: the process that ran it here.
# unsent: where its journal is, for as long as MLflow may lack part of that.
Kind = Literal["tracking", "job", "driver", "unsent"]


def remember(name: str, kind: Kind, **values: Any) -> None:
    with staged(search_folder(name) / f"{kind}.json") as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text(json.dumps({"version": NOTES_VERSION, **values}))


def recall(name: str, kind: Kind) -> dict[str, Any]:
    path = search_folder(name) / f"{kind}.json"
    if not path.exists():
        return {}
    note = json.loads(path.read_bytes())
    check_version(note.pop("version"), NOTES_VERSION, str(path))
    return note


def forget(name: str, kind: Kind) -> None:
    (search_folder(name) / f"{kind}.json").unlink(missing_ok=True)
