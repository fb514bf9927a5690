"""Turning the manifest of a search that an earlier release began into today's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shiftune_models.configuration.config import DataConfig

SEARCH_VERSION = 3
_CONTENT_OF = "the content of the "
_RENAMED = {
    "the listed backbones": "model.listed",
    "the columns": "data.columns",
    "the task": "task",
    "the input shape": "model.input_shape",
    "the list of inputs": "data.roles",
    "the decision": "decision",
    "the MLflow store or experiment": "tracking.experiment",
}
_BEFORE_THE_KEY = {
    "model.listed": [],
    "model.class_names": False,
    "data.text_column": [],
    "train.extrapolates": False,
}
_RULES_OF_VERSION_1 = {
    "scores_repeats": True,
    "checks_neighbours": False,
    "scores_source_by_metric": False,
    "uses_portfolio": False,
    "may_mix": False,
}


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return it with today's keys, and with the `rules` that differed when its search began."""
    if manifest["version"] >= SEARCH_VERSION:
        return manifest
    identity = {
        _RENAMED.get(key, key.replace(_CONTENT_OF, "hash.")): value
        for key, value in manifest["identity"].items()
    }
    readings = identity.pop("the reading of text", ())
    architecture = {key: key in readings for key in ("counts", "as_published")}
    architecture["checked"] = identity.pop("the backbone's check", False)

    rules: dict[str, Any] = dict(_RULES_OF_VERSION_1) if manifest["version"] == 1 else {}
    rules |= {"has_same_starts": False, "fills_time_budget": False}
    if "model.class_names" not in identity:
        rules["tunes_named_methods"] = False
    if "data.label_floor" not in identity:
        rules["label_floor"] = 0.0
    if "data.weight_column" not in identity:
        keys = ("columns", "group_column", "time_column")
        rules["column_roles"] = {key: identity[f"data.{key}"] for key in keys}
    identity |= {key: value for key, value in _BEFORE_THE_KEY.items() if key not in identity}
    identity["model.architecture"] = architecture
    return manifest | {"version": SEARCH_VERSION, "identity": identity, "rules": rules}


def with_column_roles(guessed: DataConfig, stated: DataConfig, roles: Mapping[str, Any]) -> DataConfig:
    """Undo the guesses that version 2 did not make. It knew neither codes nor weights, nor resampled."""
    unguessed = ("weight_column", "window", "stride", "time_step", "time_unit")
    keys: dict[str, Any] = {key: getattr(stated, key) for key in unguessed}
    keys["missing_codes"] = stated.missing_codes or {"*": []}
    if roles["columns"]:
        keys |= {key: getattr(stated, key) or roles[key] for key in ("group_column", "time_column")}
        unread = [name for name in guessed.header if name not in (*roles["columns"], guessed.label_column)]
        keys["ignore_columns"] = tuple(dict.fromkeys([*stated.ignore_columns, *unread]))
    return replace(guessed, **keys)
