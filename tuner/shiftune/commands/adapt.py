"""`adapt`: an earlier search again, on new target data."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from shiftune.commands.results import leaders, write_trial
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
from shiftune_models.configuration.decision import Decision, read_decision
from shiftune_models.configuration.origins import lineage
from shiftune_models.errors import InputError
from shiftune_models.inference.model_folder import (
    DESCRIPTION,
    check_model_output,
    check_rule_stays,
    check_search_stays,
    read_description,
)
from shiftune_models.io.files import PathLike, copy, recover
from shiftune_models.io.remote import is_uri

logger = logging.getLogger(__name__)

_OF_OLD_TARGET = (("data", "audit"), ("data", "target_validation"), ("selection", "class_shares"))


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
    A rule that `decide` gave the model carries over. Labels that set its threshold do not.

    >>> best = adapt("pumps", "next_month.csv", name="pumps-2", trials=2, output="model-2")
    >>> best.search
    'pumps-2'
    """
    if output is not None:
        check_model_output(Path(output))
    reference, rule = _read_earlier(earlier)
    old = StoredSearch(reference, tracking_uri)
    places = each_place(data)
    spec = _with_new_target(old, places)
    asked = {key: value for key, value in spec.get("decision", {}).items() if value}
    specs_rule = read_decision(old.data.task.labels.classes, **asked) if asked else None
    rule = rule or specs_rule
    rule = rule and replace(rule, labels=0)  # those labels were of the old target
    new_decision = _as_asked(rule) if rule and rule.is_lost_under(specs_rule) else None
    if new_decision:
        spec["decision"] = new_decision
    spec["name"] = name or _new_name(old.name, places, new_decision)
    if spec["name"] == old.name:
        raise InputError(
            f"{name} is the earlier search, which stays as it is. Give the new one another name."
        )
    if output is not None:
        check_rule_stays(Path(output), rule)
        check_search_stays(Path(output), spec["name"], follows=old.full_name)
    loaded = load_spec(spec)
    loaded = loaded.moved({place: relocated(place) for place in loaded.inputs()})
    loaded = loaded.moved(_own_copies(loaded, old.name))
    spec = loaded.model_dump(mode="json", exclude_none=True)
    if leaders(old.full_name, old.uri, methods_of(loaded)):
        spec["search"]["start_from"] = old.full_name
    best = search(spec, trials=trials, show_progress=show_progress)
    if output is not None:
        write_trial(StoredSearch(best.search), Path(output), None, follows=old.full_name)
    if rule and rule.catch:
        logger.warning(
            "The rule to catch %g%% carries over, but its threshold is a guess until you set it on labelled "
            "samples of the new target, with `shiftune decide`.",
            100 * rule.catch,
        )
    return best


def _own_copies(spec: Spec, old: str) -> dict[str, str]:
    """Copy the data that an estimator saved, which goes when its search is deleted, and return the moves."""
    saved, own = (search_folder(name) / "inputs" for name in (old, spec.name))
    places = [Path(place) for place in spec.inputs() if Path(place).is_relative_to(saved)]
    for folder in {place.relative_to(saved).parts[0] for place in places}:
        copy(saved / folder, own / folder)
    return {str(place): str(own / place.relative_to(saved)) for place in places}


def _read_earlier(earlier: PathLike) -> tuple[str, Decision | None]:
    """Return the search, and the rule of its model if that is what was given."""
    recover(Path(earlier))
    if not (Path(earlier) / DESCRIPTION).is_file():
        return os.fspath(earlier), None
    config = read_description(Path(earlier)).config
    if config.origin is None:
        raise InputError(f"{earlier} did not come from a search. Train its config with --target instead.")
    return config.origin.reference, config.decision


def _as_asked(rule: Decision) -> dict[str, Any]:
    """Return the rule as a spec states it, without a threshold that was fitted to the old weights."""
    if rule.costs:
        return {"costs": rule.costs}
    aim = {"catch": rule.catch} if rule.catch else {"threshold": rule.threshold}
    return {"flag": list(rule.flag)} | {key: str(value) for key, value in aim.items()}


def _with_new_target(old: StoredSearch, places: list[str]) -> dict[str, Any]:
    spec = old.spec()
    if spec.get("function"):
        if not spec["data"].get("target"):
            raise InputError(
                f"The function {spec['function']} reads its own target. Leave `target=` out of `run.adapt`, "
                "and search with a spec that has data.target. `adapt` can then replace that."
            )
    elif not spec["data"].get("source"):
        raise InputError(f"{old.name} has no source to adapt from. Give its spec the new data.target_train.")
    spec["data"]["target"] = places if len(places) > 1 else places[0]
    spec["search"].pop("start_from", None)
    # Labels that a refit learns would also make the new target's estimate.
    outdated = [*_OF_OLD_TARGET, *[("data", "target_train")] * old.holds_labels_back()]
    dropped = [f"{part}.{key}" for part, key in outdated if spec[part].pop(key, None)]
    if dropped:
        logger.warning("The new search goes without what describes the old target: %s.", ", ".join(dropped))
    # The stored spec has no passwords, and the new search has to find the old one.
    spec["tracking"]["uri"] = None if old.uri == default_uri() else old.uri
    spec["study"] = spec.get("study") and locations.recall(old.name, "driver").get("study")
    spec["storage"] = spec.get("storage") and relocated(spec["storage"])
    return spec


def _new_name(old: str, places: list[str], rule: dict[str, Any] | None) -> str:
    """End the name in a hash of the files' sizes and times: next month's data often has this month's path."""
    digest = hashlib.sha256(ascii(rule).encode() if rule else b"")  # another rule makes another search
    for place in places:
        path = Path(os.path.expanduser(place))
        files = [] if is_uri(place) else sorted(file for file in (path, *path.rglob("*")) if file.is_file())
        facts = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        digest.update(ascii(facts or (place, date.today())).encode())
    stem = re.sub(r"[^\w.]", "_", Path(places[0]).stem)[:16]
    return f"{lineage(old)}--{stem}-{digest.hexdigest()[:6]}"
