"""The config that trains on target labels, on top of another one."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from shiftune_models.configuration.config import Config, Places
from shiftune_models.data.domains import Labelled
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.maps import MapHead

REFIT = "refit"


def can_refit(config: Config, task: Task) -> bool:
    has_way = task.head.refitting or isinstance(task.head, MapHead)
    return bool(has_way and config.data.source and config.data.target and not config.function)


def leaves_samples_to_refit(config: Config, task: Task) -> bool:
    """Return whether a refit learns data.target_train best. A network on pixels learns it in every layer."""
    from shiftune_models.inputs import trained_kind  # It loads torch.

    reads_vectors = trained_kind(config.model).networks.suits_simple_learners
    return can_refit(config, task) and reads_vectors and not config.data.unknown_classes


def refit_config(
    base: Config,
    trial: int,
    metric: str,
    labels: Mapping[str, str] | None = None,
    target_train: Places | None = None,
) -> Config:
    """Return the config whose members are those of `base`, or else `base` itself, which is that `trial`.

    `labels` are written ones, by the target's ids. `target_train` names samples that no member has seen.
    """
    learns_samples = bool(target_train or base.params.get("learns_target_train"))
    data = replace(base.data, target_train=target_train or base.data.target_train)
    return replace(
        base.ending_at(None),
        method=REFIT,
        params=(base.params if base.members else {})
        | {"metric": metric, "learns_target_train": learns_samples},
        data=data,
        members=base.members or (base.as_member(trial),),
        labels=dict(labels) if labels else None,
        temperature=1.0,
    )


def refit_around(
    config: Config, source: Labelled, labels: Mapping[str, str] | None, target_train: Places | None = None
) -> Config:
    """Return `refit_config` outside a search. A config that names no metric gets the usual one."""
    defaults = source.task.defaults
    usual = defaults.metric(defaults.metric_for(source.task.labels), source.is_skewed, bool(config.decision))
    metric = str(config.params.get("metric", usual))
    return refit_config(config, config.origin.trial if config.origin else 0, metric, labels, target_train)


def pinned(config: Config, ids: Sequence[str]) -> Config:
    """Add a hash of the ids of all the target's rows. Its own hash stays the same if they are shuffled."""
    found = hashlib.sha256(json.dumps(list(ids)).encode()).hexdigest()
    return replace(config, data=replace(config.data, hashes=config.data.hashes | {"ids": found}))
