"""Finding the samples that a config's labels name, and adding those of a label file."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import Labelled
from shiftune_models.errors import InputError
from shiftune_models.inputs.target_labels import read_target_labels
from shiftune_models.tasks.base import Task
from shiftune_models.training.refit.configs import pinned, refit_around

logger = logging.getLogger(__name__)


def checked_labels(config: Config, digest: str, ids: Sequence[str]) -> Config:
    """Refuse labels whose ids now name other samples. If a label file is given, it replaces them.

    `digest` and `ids` are the target's, as this config's model encodes it.
    """
    hashes = config.data.hashes
    lacking = {*map(str, config.labels or {})}.difference(ids)
    if lacking:
        change = f"it has no sample {min(lacking)!r}"
    elif hashes.get("target", digest) != digest:
        change = "it has other samples"
    elif "ids" in hashes and pinned(config, ids).data.hashes["ids"] != hashes["ids"]:
        change = "its samples have other ids"
    else:
        return config
    problem = f"The target has changed since the config's labels were given: {change}."
    if not config.data.target_labels:
        raise InputError(f"{problem} Restore it, or give labels for this one with --labels.")
    logger.warning("%s Only those in %s are used.", problem, config.data.target_labels)
    return replace(config, labels=None)


def with_label_file(config: Config, source: Labelled, ids: Sequence[str]) -> Config:
    """Return a refit that holds the labels of data.target_labels. They correct any that it had."""
    task = source.task
    given = read_target_labels(Path(str(config.data.target_labels)), ids, task, True, config.data)
    labels = (config.labels or {}) | {ids[row]: task.labels.write(label) for row, label in given.items()}
    config = refit_around(config, source, labels)
    return pinned(replace(config, data=replace(config.data, target_labels=None)), ids)


def labelled_rows(config: Config, task: Task, ids: Sequence[str]) -> dict[int, Any]:
    """Return the config's labels, encoded, by the target's rows."""
    if not config.labels:
        return {}
    rows = {name: row for row, name in enumerate(ids)}
    return {
        rows[str(name)]: task.labels.read(str(text), f"The config's label of {name!r}")
        for name, text in config.labels.items()
    }
