"""Reading labels as numbers: telling measurements from numbered classes, and finding their floor."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.errors import InputError
from shiftune_models.tasks.intervals import wilson
from shiftune_models.tasks.parts import LabelReading, TypedLabels

if TYPE_CHECKING:
    from shiftune_models.io.numbers import Numbers

_FEW_CLASSES, _SOME_CLASSES, _MANY_CLASSES = 20, 50, 100
_FEW_SAMPLES = 10
_LEAST_ZEROS = 0.02  # of the labels
_LEAST_NEAR = 0.11  # Labels that are spread evenly from zero have 0.09 near it.


class NumberReading(LabelReading):
    has_missing_codes = True
    reason = "the labels are numbers; `classification` takes them for classes"
    labels_window_end = True

    def claims(self, typed: TypedLabels, surely: bool) -> bool:
        """Return whether the labels are amounts. A few words count as slips, for `read_values` to name."""
        found = _parsed(typed)
        is_number = np.isfinite(found.values)
        values, counts = np.unique(found.values[is_number], return_counts=True)
        words = {*np.array(typed.texts, object)[found.is_other]}
        if len(values) < 2 or len(values) <= 0.9 * (len(values) + len(words)):
            return False
        has_many = len(values) > _FEW_CLASSES
        has_fractions = bool((values % 1).any())
        are_single = 2 * len(values) > counts.sum()
        if typed.form in ("cells", "table") and has_fractions + has_many + are_single >= 2:
            return True
        if has_fractions:
            return typed.form == "floats"
        if len(values) == counts.sum() >= _FEW_SAMPLES and typed.form != "names":  # no class has two samples
            return True
        has_gaps = np.ptp(values) >= len(values)  # classes are numbered without
        if len(values) > _MANY_CLASSES and counts.sum() < _FEW_SAMPLES * len(values) and has_gaps:
            return True
        return not surely and has_many and typed.form != "names" and _are_counts(values, counts, typed.form)

    def find_floor(self, labelled: Iterable[TypedLabels], stated: float | str) -> float | None:
        """Return the labels' lower bound, or None. Being positive is not enough: they must pile up at 0."""
        found = [(typed.path, read_values(typed)[0]) for typed in labelled]
        lowest, path = min((values.min(), path) for path, values in found)
        if isinstance(stated, str):
            return 0.0 if stated == "auto" and lowest >= 0 and pile_up_at_zero(found[0][1]) else None
        if lowest < stated:
            raise InputError(
                f"{path} has the label {lowest:g}, which is below data.label_floor, {stated:g}. "
                "Correct either."
            )
        return float(stated)


def _parsed(typed: TypedLabels) -> "Numbers":
    import pandas as pd  # These are slow to import.

    from shiftune_models.io.numbers import Numbers, parse_numbers

    texts = pd.Series(typed.texts, dtype="string")
    marks = np.array(typed.decimals or ["."] * len(typed.texts))
    parts = [parse_numbers(texts[marks == mark], mark) for mark in np.unique(marks)]
    order = np.argsort(np.argsort(marks, kind="stable"))
    return Numbers(
        *(np.concatenate(each)[order] for each in zip(*(vars(x).values() for x in parts), strict=True))
    )


def read_values(typed: TypedLabels, unit: str = "") -> tuple[Array, str]:
    """Return the values, and the unit that is typed beside them. If `unit` is given, it has to be that."""
    from shiftune_models.io.numbers import is_known_unit  # slow to import

    found = _parsed(typed)
    is_rare = 2 * (found.units == found.unit).sum() < len(found.units)
    is_slip = not unit and not is_known_unit(found.unit) and is_rare
    unit = unit or found.unit
    is_odd = found.units != "" if is_slip else found.are_not_in(unit)
    wrong = np.flatnonzero(~np.isfinite(found.values) | is_odd)
    if len(wrong):
        first = int(wrong[0])
        where = f", row {typed.rows[first]}" if typed.rows else f", sample {first}" * (len(is_odd) > 1)
        raise InputError(
            f"{typed.path}{where}: the label {typed.texts[first]!r:.60} is not a number"
            f"{f' in {unit}' * bool(unit and not is_slip)}, which regression needs. Correct or empty it. "
            "If the labels are classes, set `task: classification`."
        )
    return found.values, str(unit)


def _are_counts(values: Array, counts: Array, form: str) -> bool:
    """Return whether whole numbers are counts. Counts have a shape, while classes have any size."""
    steps = (values - values[0]) / np.gcd.reduce(np.diff(values).clip(max=2**62).astype(np.int64))
    density = len(values) / (steps[-1] + 1)
    usual = np.median(counts)
    if density < 0.2:  # codes recur, and scattered measurements do not
        return bool(usual < _FEW_SAMPLES or len(values) > _MANY_CLASSES)
    sizes = np.log(counts)
    is_smooth = counts.max() >= 4 * counts.min() and np.var(np.diff(sizes)) < sizes.var()
    is_capped = len(values) > _SOME_CLASSES and max(counts[0], counts[-1]) > 5 * usual
    is_numbered = values[0] in (0, 1) and np.ptp(values) < len(values) / 0.9
    most = _MANY_CLASSES if is_numbered else _SOME_CLASSES
    is_long = len(values) > most and (form == "table" or not is_numbered)
    return bool(is_smooth or is_capped or is_long or (usual < 3 and not is_numbered))


def pile_up_at_zero(values: Array) -> bool:
    """Return whether none is negative, and many are zero or they grow denser towards it, beyond chance."""
    if values.min() < 0:
        return False
    near = values <= np.quantile(values, 0.9) / 10
    zeros, nearly = (wilson(float(np.mean(x)), len(values))[0] for x in (values == 0, near))
    return zeros > _LEAST_ZEROS or nearly > _LEAST_NEAR
