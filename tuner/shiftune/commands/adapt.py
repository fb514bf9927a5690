"""`adapt`: an earlier search again, on new target data."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from shiftune.commands.results import leaders, pull
from shiftune.commands.search import search
from shiftune.engine.plan import methods_of
from shiftune.records import Best
from shiftune.specs.spec import Spec, load_spec
from shiftune.state import locations
from shiftune.system.home import search_folder
from shiftune.system.moves import relocated
from shiftune.tracking.mlflow_store import default_uri
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.config import each_place
from shiftune_models.errors import InputError
from shiftune_models.inference.model_folder import (
    DESCRIPTION,
    check_model_output,
    check_rule_stays,
    read_description,
)
from shiftune_models.io.files import PathLike
from shiftune_models.io.remote import is_uri

logger = logging.getLogger(__name__)

_OF_OLD_TARGET = (("data", "audit"), ("data", "target_validation"), ("selection", "class_shares"))
_MADE_NAME = r"--[\w.]*-[0-9a-f]{6}$"


def adapt(
    earlier: PathLike,
    data: PathLike | Sequence[str],
    *,
    name: str | None = None,
    trials: int | None = None,
    output: PathLike | None = None,
    show_progress: bool = True,
    tracking_uri: str | None = None,
) -> Best:
    """Search again with `data` as the target, starting from an earlier search's spec and best trials.

    `earlier` is that search's name, or a model folder from it. The new search's name is made from the old one
    and the data's, unless you give one. `output` is a folder to pull its winner to. Run again, it continues.

    >>> best = adapt("pumps", "next_month.csv", name="pumps-2", trials=2, output="model-2")
    >>> best.search
    'pumps-2'
    """
    if output is not None:
        check_model_output(Path(output))
        check_rule_stays(Path(output), None)  # the new search has no labels to set a threshold
    old, places = StoredSearch(_reference(earlier), tracking_uri), each_place(data)
    spec = _respecified(old, places) | {"name": name or _new_name(old.name, places)}
    if spec["name"] == old.name:
        raise InputError(
            f"{name} is the earlier search, which stays as it is. Give the new one another name."
        )
    loaded = load_spec(spec)
    loaded = loaded.moved({place: relocated(place) for place in loaded.inputs()})
    loaded = loaded.moved(_own_copies(loaded, old.name))
    spec = loaded.model_dump(mode="json", exclude_none=True)
    if leaders(old.full_name, old.uri, methods_of(loaded)):
        spec["search"]["start_from"] = old.full_name
    best = search(spec, trials=trials, show_progress=show_progress)
    if output is not None:
        pull(best.search, output)
    return best


def _own_copies(spec: Spec, old: str) -> dict[str, str]:
    """Data that an estimator saved lies with its search, and goes when that is deleted."""
    saved, own = (search_folder(name) / "inputs" for name in (old, spec.name))
    places = [Path(place) for place in spec.inputs() if Path(place).is_relative_to(saved)]
    for folder in {place.relative_to(saved).parts[0] for place in places}:
        shutil.copytree(saved / folder, own / folder, dirs_exist_ok=True)
    return {str(place): str(own / place.relative_to(saved)) for place in places}


def _reference(earlier: PathLike) -> str:
    if not (Path(earlier) / DESCRIPTION).is_file():
        return os.fspath(earlier)
    if (origin := read_description(Path(earlier)).config.origin) is None:
        raise InputError(f"{earlier} did not come from a search. Train its config with --target instead.")
    return origin.reference


def _respecified(old: StoredSearch, places: list[str]) -> dict[str, Any]:
    spec = old.spec()
    if not spec["data"].get("source"):
        raise InputError(f"{old.name} has no source to adapt from. Give its spec the new data.target_train.")
    spec["data"]["target"] = places if len(places) > 1 else places[0]
    spec["search"].pop("start_from", None)
    if dropped := [f"{part}.{key}" for part, key in _OF_OLD_TARGET if spec[part].pop(key, None)]:
        logger.warning("The new search goes without what describes the old target: %s.", ", ".join(dropped))
    # The stored spec has no passwords, and the new search has to find the old one.
    spec["tracking"]["uri"] = None if old.uri == default_uri() else old.uri
    spec["study"] = spec.get("study") and locations.recall(old.name, "driver").get("study")
    spec["storage"] = spec.get("storage") and relocated(spec["storage"])
    return spec


def _new_name(old: str, places: list[str]) -> str:
    """Next month's data often has this month's path, so it ends in a hash of the files' sizes and times."""
    digest = hashlib.sha256()
    for place in places:
        path = Path(os.path.expanduser(place))
        files = [] if is_uri(place) else sorted(file for file in (path, *path.rglob("*")) if file.is_file())
        facts = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        digest.update(ascii(facts or (place, date.today())).encode())
    stem = re.sub(r"[^\w.]", "_", Path(places[0]).stem)[:16]
    return f"{re.sub(_MADE_NAME, '', old)[:38]}--{stem}-{digest.hexdigest()[:6]}"
