"""Samples of labelled data that have no label."""

import logging
from collections.abc import Collection, Set

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import MissingCodes
from shiftune_models.data.missing_codes import fit_codes, is_code, list_codes, stated_codes
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.io.numbers import Numbers, parse_numbers
from shiftune_models.io.spellings import EXCEL_ERRORS, GAPS, bare, name_finder, plain, spelling
from shiftune_models.tasks import task_named
from shiftune_models.tasks.base import TypedLabels

logger = logging.getLogger(__name__)

_NEVER_LABELS = {"", "nan", *EXCEL_ERRORS}


def gap_labels(names: Set[str], known: Collection[str] | None = None) -> set[str]:
    """Return the names that mean no label. `NA` is a class if it is `known`, or else among words."""
    gaps = {name for name in names if plain(name) in GAPS}
    if known is not None:
        return {name for name in gaps if name_finder(tuple(known), by_value=False)(name) is None}
    others = {*map(spelling, names - gaps)}
    numbers = parse_numbers(pd.Series([*others], dtype="string"))
    if len(others) < 2 or numbers.is_other.any() or numbers.unit:
        return {name for name in gaps if name.lower() in _NEVER_LABELS and name != "Nan"}
    return gaps


def labelled_only(samples: Samples, known: Collection[str] | None = None) -> Samples:
    labels = samples.labels()
    gaps = gap_labels(set(labels), known)
    if not gaps:
        return samples
    kept = ~pd.Series(labels).isin(gaps).to_numpy()
    if not kept.any():
        raise InputError(f"{samples.path} must be labelled, and has no label in any row. Fill them in.")
    logger.warning("%s: %s of %s rows have no label, and are left out.", samples.path, *_counted(~kept))
    return samples.only(kept)


def without_codes(samples: Samples, data: DataConfig, known: Collection[str] = ()) -> Samples:
    """Return the samples whose label is no code for a missing value, such as -9999."""
    coded = coded_labels(samples.typed_labels(), data, known)
    return samples.only(~coded) if coded.any() else samples


def as_numbers(typed: TypedLabels) -> Numbers:
    return parse_numbers(pd.Series(typed.texts, dtype="string"), (*typed.decimals[:1], ".")[0])


def fit_label_codes(values: Array, data: DataConfig) -> MissingCodes:
    """Return the codes among labels that are amounts, with those that `data` knows from training."""
    return fit_codes(values, None, stated_codes(data, data.first_label or "label"), data.label_codes)


def coded_labels(typed: TypedLabels, data: DataConfig, known: Collection[str] = ()) -> Array:
    """Return which labels are codes for a missing value, and say so. A `known` class is none."""
    numbers = as_numbers(typed)
    coded = is_code(numbers.values, fit_label_codes(numbers.values, data))
    is_named = bare(data.first_label or "label") in map(bare, data.missing_codes or ())
    if not task_named(data.task).reading.has_missing_codes and not is_named:
        are_numbers = typed.form != "names" and not numbers.is_other.any()
        coded &= are_numbers and _are_no_classes(numbers.values, coded)
        find = name_finder(tuple(known))
        coded[coded] = [find(typed.texts[row]) is None for row in np.flatnonzero(coded).tolist()]
    if coded.any():
        problem = f"{typed.path}: the label {list_codes(numbers.values[coded])} stands for a missing value"
        cure = "To say which numbers are codes, set data.missing_codes."
        if coded.all():
            raise InputError(f"{problem}, and there is no other. {cure}")
        logger.warning("%s, so %s of %s rows are left out. %s", problem, *_counted(coded), cure)
    return coded


def _are_no_classes(values: Array, coded: Array) -> Array:
    """Return which values lie too far out for a class, which may well be numbered -1, 99 or 999."""
    classes = np.unique(values[np.isfinite(values) & ~coded])
    if len(classes) < 2:
        return np.zeros(len(values), bool)
    size = max(float(np.abs(classes).max()), 1.0)
    return (values < -10 * size) | (values > max(100 * size, 1000))


def _counted(left_out: Array) -> tuple[str, str]:
    return f"{left_out.sum():,}", f"{len(left_out):,}"
