"""Telling a column that numbers the rows from a measurement in whole numbers, which may be sorted too."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.data.groups import is_named_like_a_group
from shiftune_models.io.cells import as_text
from shiftune_models.io.numbers import is_known_unit, parse_numbers
from shiftune_models.io.times import holds_dates, words_of

ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|serial)|index|row)|.*[a-z]I[Dd]")
_SAVED_INDEX = re.compile(r"(?i:|unnamed: ?\d+(\.\d+)?|__index_level_\d__|level_0|\.\.\.1)")
_COUNTER = re.compile(r"(?i:index|idx|row( ?(no|number))?|no|nr|s/?n|s\.? ?no|#)\.?")
_RECORD = re.compile(
    r"(?i:(ticket|invoice|order|record|receipt|transaction|case|sample|obs|observation|instance|entry|item)"
    r"[ _.-]?(no|nr|num|number|key|#)?\.?|.*[ _.-](no|nr|key|idx)\.?|key)"
)
_QUANTITY = re.compile(
    "age|amount|angle|area|cost|counts?|depth|distance|dose|duration|frequency|height|income|length|load|mass"
    "|power|pressure|price|rpm|salary|size|speed|temp|temperature|voltage|volume|weight|width|years?"
)
_FEWEST_ROWS = 10


def is_named_like_a_counter(name: str) -> bool:
    patterns = (ID_NAME, _SAVED_INDEX, _COUNTER, _RECORD)
    return any(pattern.fullmatch(name) for pattern in patterns) or is_named_like_a_group(name)


def is_named_like_a_quantity(name: str) -> bool:
    words = words_of(name)
    return bool(any(map(_QUANTITY.fullmatch, words)) or (words[1:] and is_known_unit(words[-1])))


def counts_rows(cells: pd.Series, targets: Sequence[pd.Series] = (), labels: pd.Series | None = None) -> bool:
    """Return whether it numbers the rows, also after they were shuffled or filtered, or files joined.

    `targets` are the same column in the target's files, and `labels` are those of the rows of `cells`.
    """
    name = str(cells.name)
    values = _whole_numbers(cells)
    if values is None:
        return False
    if _SAVED_INDEX.fullmatch(name):  # each of several joined files has its own
        return _is_distinct(values, 0.2) or _steps_evenly(values)
    if _COUNTER.fullmatch(name) or ID_NAME.fullmatch(name):
        return _is_distinct(values) or (_steps_evenly(values) and bool(_COUNTER.fullmatch(name)))
    if not _never_repeats(values):
        return False
    if is_named_like_a_counter(name):
        return True
    found = [_whole_numbers(own) for own in targets if len(own) >= _FEWEST_ROWS]
    theirs = [own for own in found if own is not None and _is_distinct(own)]
    if is_named_like_a_quantity(name) or len(theirs) < len(found):
        return False
    # A measurement takes the same values in both domains. So does a row number that starts again.
    is_shared = any(np.isin(own, values).mean() > 0.1 for own in theirs)
    ordered = np.unique(values)
    # Row numbers that start again would leave out no more in the target than they do in the source.
    if is_shared and all(_coverage(own) < 0.8 * _coverage(values) for own in theirs):
        return False
    is_dense = np.diff(ordered).min() == 1
    starts_low = 0 <= ordered[0] <= 10 * np.ptp(ordered) / len(ordered)
    if not (is_dense and starts_low) and (is_shared or not theirs):
        return False
    return labels is None or _trend(cells, labels) < (0.5 if is_shared or not is_dense else 0.9)


def unnamed_counters(frame: pd.DataFrame) -> list[str]:
    """Return the columns that could pass for row numbers, though nothing but their values says so."""
    found = []
    for name, cells in frame.select_dtypes("number").items():
        values = None if is_named_like_a_counter(str(name).strip()) else _whole_numbers(cells)
        if values is not None and _never_repeats(values) and not holds_dates(cells):
            found.append(str(name).strip())
    return found


def _whole_numbers(cells: pd.Series) -> Array | None:
    numbers = parse_numbers(cells)
    values = numbers.values[np.isfinite(numbers.values)]
    is_whole = len(values) >= max(0.9 * len(cells), 3) and not (values % 1).any() and not numbers.unit
    return values if is_whole else None


def _is_distinct(values: Array, share: float = 0.9) -> bool:
    return len(np.unique(values)) > share * len(values)


def _coverage(values: Array) -> float:
    return float(len(values) / (np.ptp(values) + 1))


def _steps_evenly(values: Array) -> bool:
    steps = np.abs(np.diff(values))
    return bool((steps == max(np.median(steps), 1)).mean() > 0.9)


def _never_repeats(values: Array) -> bool:
    """Return whether they are too distinct for measurements, or for a cycle that starts again."""
    count, distinct = len(values), len(np.unique(values))
    if _steps_evenly(values):
        return distinct == count >= _FEWEST_ROWS
    # Measurements in so narrow a range would repeat, as birthdays do.
    expected = count / 2 * _coverage(values)
    return _is_distinct(values) and expected > 10 * max(count - distinct, 1)


def _trend(cells: pd.Series, labels: pd.Series) -> float:
    """Return how closely the labels follow the values, from 0 to 1.

    In a file that was sorted by its labels they follow the row numbers without a slip, which counts as 0.
    """
    amounts = parse_numbers(labels)
    text = as_text(labels)
    pairs = pd.DataFrame({"value": parse_numbers(cells).values, "label": amounts.values})
    if amounts.is_other.any() or text.nunique() <= _FEWEST_ROWS:  # classes, in the order that they come in
        pairs["label"] = pairs["value"].groupby(text.mask(text == "").to_numpy()).transform("mean")
    pairs = pairs.dropna().sort_values("value")
    if pairs["label"].nunique() < 2:
        return 0.0
    trend = abs(float(pairs["value"].corr(pairs["label"])))
    is_sorted = pairs["label"].is_monotonic_increasing or pairs["label"].is_monotonic_decreasing
    is_exact = trend > 0.9999 and pairs["label"].is_unique
    return 0.0 if is_sorted and not is_exact else trend
