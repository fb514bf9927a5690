"""From opened samples to the domains that training sees."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from shiftune_models.config import DataConfig
from shiftune_models.data.domains import Domains, Labelled, Unlabelled
from shiftune_models.data.labels import listed, match_classes, sort_classes
from shiftune_models.data.pixels import Shape
from shiftune_models.data.samples import Samples
from shiftune_models.data.sheets import plain
from shiftune_models.data.splits import grouped_mask, validation_mask
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError

logger = logging.getLogger(__name__)

MAX_CLASSES = 10_000
_MANY_CLASSES, _FEW_SAMPLES = 100, 10
_MOST_SCALE_RATIO = 20


def prepare_domains(
    opened: Mapping[str, Samples], data: DataConfig, shape: Shape, store: ArrayStore
) -> tuple[Domains, list[str]]:
    """The domains, and the ids of the target's rows. Ids can hold class names: keep them from training."""
    leading = "source" if "source" in opened else "target_train"
    classes = classes_of(opened[leading], leading)
    splits = leading == "source" or not data.target_validation
    labelled = {
        role: _prepare_labelled(
            samples,
            role,
            classes,
            shape,
            store,
            data if splits and role == leading else None,
        )
        for role, samples in opened.items()
        if role != "target"
    }
    # Transfer between networks needs no unlabelled data, and then predicts the labelled target's samples.
    predicted = opened.get("target") or opened.get("target_validation") or opened.get("target_train")
    if predicted is None:
        return Domains(target=None, **labelled), []
    prepared = store.prepare(predicted, shape)
    ids = [predicted.ids[row] for row in prepared.order]
    if len(shape) == 3:
        digests = {role: part.digest for role, part in labelled.items()}
        _compare_scales(digests | ({"target": prepared.digest} if "target" in opened else {}), store)
    return Domains(target=Unlabelled(prepared.digest), **labelled), ids


def _compare_scales(digests: Mapping[str, str], store: ArrayStore) -> None:
    """An array of floats does not say what its white is."""
    peaks = {}
    for role, digest in digests.items():
        images = store.open(digest)[:256]
        peaks[role] = 1.0 if images.dtype == np.uint8 else float(np.abs(images).max())
    low, high = min(peaks, key=peaks.__getitem__), max(peaks, key=peaks.__getitem__)
    if peaks[high] > _MOST_SCALE_RATIO * peaks[low]:
        logger.warning(
            "As read, the %s's pixels reach %.3g and the %s's %.3g. If that is not the shift itself, save "
            "both as uint8, or as floats from 0 to 1.",
            *(high, peaks[high], low, peaks[low]),
        )


def classes_of(samples: Samples, role: str) -> tuple[str, ...]:
    classes = sort_classes(set(samples.labels()))
    if len(classes) < 2:
        raise InputError(
            f"The {role} {samples.path} has one class, {classes[0]!r}, and a classifier needs two or more. "
            "Give the folder that holds the class folders, or labels with several values."
        )
    is_sparse = len(classes) > _MANY_CLASSES and len(samples.ids) < _FEW_SAMPLES * len(classes)
    if is_sparse and all(re.fullmatch("-?[0-9]+", name) for name in classes):
        numbers = list(map(int, classes))
        if max(numbers) - min(numbers) >= len(numbers):  # classes are numbered without gaps
            raise InputError(
                f"{samples.path} seems to hold continuous labels: {len(classes):,} different numbers, with "
                "few samples each. shiftune classifies: bin them, or name the classes with text."
            )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{samples.path} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Merge some."
        )
    spellings = Counter(map(plain, classes))
    if alike := [name for name in classes if spellings[plain(name)] > 1]:
        logger.warning("In %s, these count as different classes: %s.", samples.path, listed(alike))
    return classes


def _prepare_labelled(
    samples: Samples,
    role: str,
    classes: Sequence[str],
    shape: Shape,
    store: ArrayStore,
    split: DataConfig | None,
) -> Labelled:
    labels = match_classes(samples, classes, allow_unknown=role == "target_validation")
    groups, times = (samples.groups(), samples.times()) if split else (None, None)
    if split and ((split.group_column and groups is None) or (split.time_column and times is None)):
        raise InputError(
            f"{samples.path} has no columns for data.group_column or data.time_column. Give a table or a "
            "manifest, or leave those keys out."
        )
    prepared = store.prepare(samples, shape)
    # Identical samples with different labels would otherwise keep their input order.
    order = prepared.order[np.lexsort((labels[prepared.order], prepared.groups))]
    if split is None:
        held_out = np.full(len(labels), role == "target_validation")
    elif groups is None and times is None:
        held_out = validation_mask(labels[order], prepared.groups, split.validation_fraction)
    else:
        held_out = grouped_mask(labels, groups, times, split.validation_fraction)[order]
    labels = labels[order]
    if split is None:
        return Labelled(prepared.digest, labels, held_out, tuple(classes))
    if held_out.all() or not held_out.any():
        raise InputError(
            f"The {role} {samples.path} is too small to hold out validation samples. Give each class two or "
            "more different samples, and as many groups or times if it has those."
        )
    if lacking := sorted(set(range(len(classes))) - set(labels[held_out])):
        shown = listed([classes[label] for label in lacking])
        logger.warning(
            "These %s classes have no sample to hold out, so they are not validated: %s.", role, shown
        )
    return Labelled(prepared.digest, labels, held_out, tuple(classes))
