"""What earlier releases stored in a home's records and in MLflow's runs, and how it is read today."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from shiftune.system.home import search_folder
from shiftune.system.urls import sqlite_file
from shiftune_models.configuration.config import Config
from shiftune_models.io.files import copy


def home_of_record(name: str, record: Mapping[str, Any]) -> str | None:
    """Return where the home lay. Version 1 did not say, but the path of its study or its storage may."""
    storage = record.get("storage") and Path(record["storage"], record["folder"])
    for path in filter(None, (sqlite_file(record.get("study") or ""), storage)):
        if path.parts[-3:-1] == ("searches", name) and (search_folder(name) / path.name).exists():
            return str(path.parents[2])
    return None


def experiment_of_job(record: Mapping[str, Any]) -> str | None:
    """Return the id of the MLflow experiment, which is all that version 1 knew of a job's search."""
    return (record.get("mlflow_link") or "").rpartition("/")[2] or None


def is_config_of_trial(config: Config, trial: Config) -> bool:
    """Return whether it has the trial's settings and data. Version 1 gave a config no search id."""
    is_alike = config.method == trial.method and trial.params.items() <= config.params.items()
    return is_alike and config.data.hashes.items() <= trial.data.hashes.items()


def gather_artifacts(run_ids: Iterable[str], old: Path, new: Path) -> None:
    """Copy the files that version 1 went on writing to the old folder after its home had moved."""
    for file in (file for run_id in run_ids for file in (old / run_id).rglob("*") if file.is_file()):
        place = new / file.relative_to(old)
        if not place.exists():
            copy(file, place)


def numbered_rounds(rounds: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Number the rounds of labels that version 2 kept only in their order."""
    return [{"number": number} | each for number, each in enumerate(rounds)]


def whole_rounds(content: bytes) -> list[dict[str, Any]]:
    """Return the rounds that are whole in a file that was cut short. Version 2 kept no other copy."""
    rest = content.decode(errors="replace").partition('"rounds": [')[2]
    rounds = []
    with suppress(ValueError):
        while True:
            each, end = json.JSONDecoder().raw_decode(rest)
            rounds.append(each)
            rest = rest[end:].lstrip(", ")
    return rounds
