"""Labels as numbers, and telling measurements from numbered classes."""

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.io.numbers import Numbers, is_known_unit, parse_numbers
from shiftune_models.tasks.base import TypedLabels

_FEW_CLASSES, _SOME_CLASSES, _MANY_CLASSES, _FEW_SAMPLES = 20, 50, 100, 10


def _parsed(typed: TypedLabels) -> Numbers:
    texts, marks = (
        pd.Series(typed.texts, dtype="string"),
        np.array(typed.decimals or ["."] * len(typed.texts)),
    )
    parts = [parse_numbers(texts[marks == mark], mark) for mark in np.unique(marks)]
    order = np.argsort(np.argsort(marks, kind="stable"))
    return Numbers(
        *(np.concatenate(each)[order] for each in zip(*(vars(x).values() for x in parts), strict=True))
    )


def read_values(typed: TypedLabels, unit: str = "") -> tuple[Array, str]:
    """And the unit that is typed beside them. Given one, it has to be that."""
    found = _parsed(typed)
    is_slip = (
        not unit
        and not is_known_unit(found.unit)
        and 2 * (found.units == found.unit).sum() < len(found.units)
    )
    unit = unit or found.unit
    is_odd = found.units != "" if is_slip else found.are_not_in(unit)
    if len(wrong := np.flatnonzero(~np.isfinite(found.values) | is_odd)):
        first = int(wrong[0])
        where = f", row {typed.rows[first]}" if typed.rows else f", sample {first}" * (len(is_odd) > 1)
        raise InputError(
            f"{typed.path}{where}: the label {typed.texts[first]!r:.60} is not a number"
            f"{f' in {unit}' * bool(unit and not is_slip)}, which regression needs. Correct or empty it. "
            "If the labels are classes, set `task: classification`."
        )
    return found.values, str(unit)


def are_measurements(typed: TypedLabels, surely: bool) -> bool:
    """A few that are no numbers count as slips, for `read_values` to name."""
    found = _parsed(typed)
    is_number = np.isfinite(found.values)
    values, counts = np.unique(found.values[is_number], return_counts=True)
    if len(values) < 2 or len(values) <= 0.9 * (
        len(values) + len({*np.array(typed.texts, object)[found.is_other]})
    ):
        return False
    is_typed, has_many = typed.form in ("cells", "table"), len(values) > _FEW_CLASSES
    has_fractions, are_single = bool((values % 1).any()), 2 * len(values) > counts.sum()
    if is_typed and has_fractions + has_many + are_single >= 2:
        return True
    if has_fractions:
        return typed.form == "floats"
    if len(values) == counts.sum() >= _FEW_SAMPLES and typed.form != "names":  # no class has two samples
        return True
    has_gaps = np.ptp(values) >= len(values)  # classes are numbered without
    if len(values) > _MANY_CLASSES and counts.sum() < _FEW_SAMPLES * len(values) and has_gaps:
        return True
    return not surely and has_many and typed.form != "names" and _are_counts(values, counts, typed.form)


def _are_counts(values: Array, counts: Array, form: str) -> bool:
    """Of many whole numbers. A class's number says nothing of its size, but counts have a shape."""
    steps = (values - values[0]) / np.gcd.reduce(np.diff(values).clip(max=2**62).astype(np.int64))
    density, usual = len(values) / (steps[-1] + 1), np.median(counts)
    if density < 0.2:  # codes recur, and scattered measurements do not
        return bool(usual < _FEW_SAMPLES or len(values) > _MANY_CLASSES)
    sizes = np.log(counts)
    is_smooth = counts.max() >= 4 * counts.min() and np.var(np.diff(sizes)) < sizes.var()
    is_capped = len(values) > _SOME_CLASSES and max(counts[0], counts[-1]) > 5 * usual
    is_numbered = values[0] in (0, 1) and np.ptp(values) < len(values) / 0.9
    most = _MANY_CLASSES if is_numbered else _SOME_CLASSES
    is_long = len(values) > most and (form == "table" or not is_numbered)
    return bool(is_smooth or is_capped or is_long or (usual < 3 and not is_numbered))
