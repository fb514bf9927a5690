"""Telling a column of sample weights from the weight of a body."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shiftune_models.io.cells import as_text, holds_lists
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import Sheet

_WEIGHT = r"[ _.-]?(weights?|wts?|wgts?)"
_OF_ROWS = re.compile(
    rf"(?i:(sampling|survey|row|instance|example|obs|observation|record|class|label|importance|loss|training"
    rf"|train|frequency|freq|propensity|design){_WEIGHT}|ipw|iptw|[pf]weight)"
)
_OF_SAMPLES = re.compile(rf"(?i:(samples?|case){_WEIGHT})")  # a laboratory weighs those too
_OF_ANYTHING = re.compile(rf"(?i:{_WEIGHT}|w)")


def is_named_like_sample_weights(name: str) -> bool:
    return bool(_OF_ROWS.fullmatch(name) or _OF_SAMPLES.fullmatch(name))


def holds_weights(source: Sheet, targets: Sequence[Sheet], name: str, label: str, decimal: str) -> bool:
    """Return whether the column says how much each row counts. The plainer its name, the more must show."""
    cells = source.cells[name]
    if not (is_named_like_sample_weights(name) or _OF_ANYTHING.fullmatch(name)) or holds_lists(cells):
        return False
    numbers = parse_numbers(cells, decimal)
    values = numbers.values[np.isfinite(numbers.values)]
    if numbers.is_other.any() or numbers.unit or not values.any() or values.min() < 0:
        return False
    parts = [parse_numbers(sheet.column(name), decimal).values for sheet in targets if sheet.find(name)]
    theirs = pd.Series(np.concatenate([[], *parts])).dropna()
    is_unused = bool(targets) and bool((theirs == 1).all() or np.allclose(theirs * len(theirs), 1))
    if is_named_like_sample_weights(name):
        is_weighed = np.median(values) > 10 and values.std() < values.mean() / 2 and theirs.nunique() > 1
        return bool(_OF_ROWS.fullmatch(name) or not is_weighed)
    by_class = pd.Series(numbers.values).groupby(as_text(source.cells[label]).to_numpy()).nunique()
    follows_class = by_class.max() == 1 and 2 * len(by_class) < len(values)
    is_normalised = np.isclose([values.mean(), values.sum()], 1, atol=0.01).any()
    is_all_ones = len(theirs) >= 10
    return bool(is_unused and np.ptp(values) > 0 and (is_all_ones or follows_class or is_normalised))
