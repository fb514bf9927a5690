"""Samples of labelled data that have no label."""

import logging
from collections.abc import Collection

import pandas as pd

from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.spellings import EXCEL_ERRORS, GAPS, name_finder, plain, spelling

logger = logging.getLogger(__name__)

_NEVER_LABELS = {"", "nan", *EXCEL_ERRORS}


def labelled_only(samples: Samples, known: Collection[str] | None = None) -> Samples:
    """`NA` is a gap where the `known` labels lack it. Without those, it is unless the labels are words."""
    labels = samples.labels()
    names = set(labels)
    gaps = {name for name in names if plain(name) in GAPS}
    if known is not None:
        gaps = {name for name in gaps if name_finder(tuple(known), by_value=False)(name) is None}
    elif len(others := {*map(spelling, names - gaps)}) < 2 or _are_words(others):
        gaps = {name for name in gaps if name.lower() in _NEVER_LABELS and name != "Nan"}
    if not gaps:
        return samples
    kept = ~pd.Series(labels).isin(gaps).to_numpy()
    if not kept.any():
        raise InputError(f"{samples.path} must be labelled, and has no label in any row. Fill them in.")
    logger.warning(
        "%s: %s of %s rows have no label, and are left out.",
        samples.path,
        f"{(~kept).sum():,}",
        f"{len(kept):,}",
    )
    return samples.only(kept)


def _are_words(labels: Collection[str]) -> bool:
    numbers = parse_numbers(pd.Series([*labels], dtype="string"))
    return bool(numbers.is_other.any() or numbers.unit)
