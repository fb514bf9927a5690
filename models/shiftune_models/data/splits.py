"""From opened samples to the domains that training sees, with their validation split."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.bounds import bounded
from shiftune_models.data.domains import Domains, Labelled, Unlabelled
from shiftune_models.data.draws import draws_of
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, listed
from shiftune_models.tasks import fit_task, task_named
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.strata import label_ranks, or_ones

logger = logging.getLogger(__name__)


def validation_mask(strata: Array, groups: Array, fraction: float) -> Array:
    """Return which rows to hold out: about `fraction` of each stratum, with all their copies.

    Rows are in hash order, which is random already, so the split needs no seed and every trial shares it.
    A stratum keeps at least one sample to train on, and gives at least one if it has two.
    """
    held_out = []
    for stratum in np.unique(strata):
        members = np.unique(groups[strata == stratum])
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        held_out.append(members[:count])
    return np.isin(groups, np.concatenate(held_out))


def grouped_mask(strata: Array, groups: Sequence[str] | None, times: Array | None, fraction: float) -> Array:
    """Return which rows to hold out: whole groups or moments up to `fraction`, the latest if there are times.

    Each stratum keeps some rows to train on. Without times, more groups are taken for those that lack any.
    """
    names, units = np.unique(np.asarray(times if groups is None else groups), return_inverse=True)
    if times is None:
        order = np.argsort([hashlib.sha256(name.encode()).hexdigest() for name in names])
    else:
        latest = np.full(len(names), -np.inf)
        np.maximum.at(latest, units, times)
        order = np.argsort(-latest, kind="stable")
    counts = csr_array((np.ones(len(strata), int), (units, strata)))
    totals = np.bincount(strata)
    held = np.zeros_like(totals)
    taken = []
    for unit in order:
        own = slice(counts.indptr[unit], counts.indptr[unit + 1])
        present, rows = counts.indices[own], counts.data[own]
        has_enough = held.sum() >= fraction * len(strata)
        if has_enough and (times is not None or held.all()):
            break
        if (held[present] + rows < totals[present]).all() and not (has_enough and held[present].all()):
            held[present] += rows
            taken.append(unit)
    return np.isin(units, taken)


def with_floor(opened: Opened, data: DataConfig, stated: float | str, earlier: float | str) -> DataConfig:
    """Return `data` with the labels' floor: the stated one, that of a stored search, or their own.

    Either may be `auto`, and the stated one `none`.
    """
    if stated == "auto" and not isinstance(earlier, str):
        return replace(data, label_floor=earlier)
    roles = dict.fromkeys([leading_role(opened), *opened])
    labelled = (opened[role].typed_labels() for role in roles if role != "target")
    return replace(data, label_floor=task_named(data.task).reading.find_floor(labelled, stated))


def prepare_domains(
    opened: Opened, data: DataConfig, model: ModelConfig, store: ArrayStore
) -> tuple[Domains, list[str]]:
    """Return the domains and the target's ids. Ids can give labels away, so keep them from training."""
    leading = leading_role(opened)
    task = fit_task(opened[leading].typed_labels(), leading, data)
    if data.weight_column and all(x.weights() is None for role, x in opened.items() if role != "target"):
        raise InputError(
            f"{opened[leading].path} has no column {data.weight_column!r}, which is data.weight_column. Add "
            "it to a table or a manifest, or leave that key out."
        )
    opened = {role: _bounded(samples, role, model, task) for role, samples in opened.items()}
    split_role = leading if leading == "source" or not data.target_validation else None
    labelled = {
        role: _prepare_labelled(samples, role, task, model, store, data if role == split_role else None)
        for role, samples in opened.items()
        if role != "target"
    }
    # Transfer between networks needs no unlabelled data, and then predicts the labelled target's samples.
    predicted = opened.get("target") or opened.get("target_validation") or opened.get("target_train")
    if predicted is None:
        return Domains(target=None, **labelled), []
    stored = store.prepare(predicted, model)
    target = Unlabelled(stored.digest, stored.groups, draws_of(predicted, stored.order, model))
    return Domains(target=target, **labelled), [predicted.ids[row] for row in stored.order]


def _bounded(samples: Samples, role: str, model: ModelConfig, task: Task) -> Samples:
    found = bounded(samples, model, task if role in ("source", "target_train") else None)
    if found is not samples:
        logger.warning(
            "The frozen backbone reads a random %s of the %s's %s samples. model.frozen: false uses all.",
            *(f"{len(found.ids):,}", role, f"{len(samples.ids):,}"),
        )
    return found


def _prepare_labelled(
    samples: Samples, role: str, task: Task, model: ModelConfig, store: ArrayStore, split: DataConfig | None
) -> Labelled:
    groups = samples.groups() if split else None
    if groups and not all(groups):
        samples = samples.only(np.array(groups) != "")
        groups = [*filter(None, groups)]
    labels = task.labels.encode(samples.typed_labels(), for_training=role != "target_validation")
    times = samples.times() if split else None
    if split and (split.group_column or split.time_column) and groups is None and times is None:
        raise InputError(
            f"{samples.path} has no columns for data.group_column or data.time_column. Give a table or a "
            "manifest, or leave those keys out."
        )
    stored = store.prepare(samples, model)
    weights = or_ones(samples.weights(), labels)
    # Identical samples with different labels or weights would otherwise keep their input order.
    order = stored.order[
        np.lexsort((weights[stored.order], label_ranks(labels)[stored.order], stored.groups))
    ]
    shares = weights[order] / weights.max()
    relative = shares / shares.mean() if np.ptp(weights) else None
    held_out = np.full(len(labels), role == "target_validation")
    whole = Labelled(stored.digest, labels[order], held_out, task, stored.groups, column_weights=relative)
    whole = replace(whole, draws=draws_of(samples, order, model))
    if split is None:
        return whole
    strata = task.labels.stratify(labels)
    if groups is None and times is None:
        held_out = validation_mask(strata[order], stored.groups, split.validation_fraction)
    else:
        held_out = grouped_mask(strata, groups, times, split.validation_fraction)[order]
    if held_out.all() or not held_out.any():
        raise InputError(
            f"The {role} {samples.path} is too small to hold out validation samples. Give each class two or "
            "more different samples, and as many groups or times if it has those."
        )
    unheld = {task.labels.strata[number] for number in np.setdiff1d(strata, strata[order][held_out])}
    lacking = listed([name for name in task.labels.classes if name in unheld])
    if lacking:
        logger.warning(
            "These %s classes have no sample to hold out, so are not validated: %s.", role, lacking
        )
    origins = samples.origins() if role == "source" else None
    if origins is None:
        return replace(whole, held_out=held_out)
    given = np.array([weight for _, weight in split.weighted_sources()])
    source_weights = (given / given.max())[origins[order]] if np.ptp(given) else None
    return replace(whole, held_out=held_out, origins=origins[order], source_weights=source_weights)
